"""The gRPC request service."""
