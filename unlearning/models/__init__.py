"""Base networks, and the forms in which deltas turn them into models."""
