"""The IBEX stores: a directive in Redis, and memories from the memory service."""
