"""What the LiteLLM callback and the Envoy service share: options, paths, and failing safely."""
