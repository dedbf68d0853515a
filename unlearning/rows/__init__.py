"""A client's rows as a table of hashes, and which of them a target names."""
