"""Keeping up with the sites: their data, their purges, and what they remember."""
