"""Reading a user's Dataset, and the sets that have a name."""
