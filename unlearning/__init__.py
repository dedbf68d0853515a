"""Data, models and each method's maths, in plain PyTorch. Internal."""
