"""`fedforget bench`: methods, targets and seeds from a TOML file, through real Flower runs."""
