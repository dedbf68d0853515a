"""Reading data sets and partitioning their rows among clients."""
