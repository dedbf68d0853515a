"""What people read of the work: the report, which is one HTML file, and plain text."""
