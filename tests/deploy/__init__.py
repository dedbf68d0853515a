"""The slow suite: each party in a network namespace of its own. Run it by `make test-deploy`."""
