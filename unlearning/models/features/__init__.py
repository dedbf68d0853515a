"""Feature maps that are fitted on no one's rows."""
