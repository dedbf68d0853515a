"""What a site stores, and how that is held to the server's record."""
