"""The Python client, and what works on a state, a receipt or an export without a server."""
