"""What a model learns: one module per task, behind the interface in `base`."""
