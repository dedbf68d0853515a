"""All that uses Flower's internals, as far as the pin of its version allows."""
