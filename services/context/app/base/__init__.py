"""Small values and rules that every layer may use."""
