"""The signed record of what was forgotten."""
