"""A coarse summary of the retained rows, which scales a table's columns and a numeric label."""
