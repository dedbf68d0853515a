"""Noise for differential privacy, masks for secure aggregation, and a site's policy on both."""
