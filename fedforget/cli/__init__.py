"""The `fedforget` command."""
