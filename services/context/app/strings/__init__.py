"""Fitting an assembled string to its limit: what its pieces cost, and which of them stay."""
