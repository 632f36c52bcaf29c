"""Replays saved conversations against a simulated prompt cache, to see what options would do."""
