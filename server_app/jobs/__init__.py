"""The kinds of job. Each ends in one ledger transaction and is safe to run again."""
