"""The letter that tells a person what became of their request."""
