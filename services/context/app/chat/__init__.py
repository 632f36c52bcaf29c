"""PrepareChat. `prepare.py` makes a call's attempts, and `stages.py` is one of them."""
