"""What a client computes on its own rows, whatever the method."""
