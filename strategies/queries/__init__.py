"""Exchanges that change no model: locating targets, scoring, auditing, checking data."""
