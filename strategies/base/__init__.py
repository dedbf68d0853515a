"""What the methods share: the round loop, the base class, and ways of training."""
