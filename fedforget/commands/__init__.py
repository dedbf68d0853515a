"""The commands. Slow imports stay inside those that need them."""
