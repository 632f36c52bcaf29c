"""Models, and the tokenizers that count for them."""
