"""The ServerApp: job loop, ledger, model store and request service. Internal."""
