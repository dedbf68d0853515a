"""Cases: one person, one reference, one deadline and one answer, over any number of requests."""
