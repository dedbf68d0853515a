"""The server's lists of which each client keeps a copy."""
