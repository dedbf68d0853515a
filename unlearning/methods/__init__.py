"""One module per method: its declaration, its settings and what a client computes."""
