"""Classifying heart rhythms across sites."""
