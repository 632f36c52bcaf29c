"""Decides what fits in a prompt, from token costs alone. Nothing here sees text."""
