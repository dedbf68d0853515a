"""Version 1 of the protocol, and the stubs that `make stubs` generates from it."""
