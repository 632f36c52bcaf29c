"""The gRPC transport. Nothing in here is public."""
