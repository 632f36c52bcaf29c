"""PrepareChat. `preparing.py` has its four steps: read, plan, apply and account."""
