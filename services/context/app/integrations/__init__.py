"""Ready-made ways for other proxies to call the service."""
