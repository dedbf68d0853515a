"""The ClientApp and a node's state on disk. Internal."""
