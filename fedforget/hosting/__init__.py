"""Serving predictions from the model that a site publishes."""
