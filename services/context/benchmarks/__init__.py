"""Benchmarks, run by `make bench`. Each stays on loopback and ends by itself."""
