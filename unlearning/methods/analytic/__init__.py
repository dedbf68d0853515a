"""The analytic method: a ridge head on frozen features, solved from sums."""
