"""The request service: what callers may ask for, and its gRPC, metrics and webhooks."""
