"""Deployment: kits, and the supervised processes that they start."""
