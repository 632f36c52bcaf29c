"""Decides what to take out of a conversation, from its outlines alone. Start at `stable.py`."""
