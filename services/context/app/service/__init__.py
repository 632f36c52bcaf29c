"""Check, look up, schedule and run: the steps of a call, for any transport."""
