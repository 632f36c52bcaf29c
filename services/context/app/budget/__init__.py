"""Decides what fits in a prompt. Like the formatter, it works on plain values."""
