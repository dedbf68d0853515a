"""Tests of whether a model has forgotten: what clients count, and what the counts show."""
