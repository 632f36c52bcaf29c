"""Envoy's external processing service, which turns each HTTP request into a PrepareChat call."""
