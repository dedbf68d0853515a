"""Time and memory, as ratios within one run. Run each alone on the machine."""
