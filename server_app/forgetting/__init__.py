"""Serving requests on a model, and judging the result. The jobs record it."""
