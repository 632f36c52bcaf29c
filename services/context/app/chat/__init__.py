"""PrepareChat. Start at `prepare.py`, which has its stages."""
