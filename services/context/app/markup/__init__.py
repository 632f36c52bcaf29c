"""Keeps untrusted text apart from the structure of a prompt."""
