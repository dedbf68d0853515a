"""The record of requests, jobs, model versions, receipts and tokens."""
