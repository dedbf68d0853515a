"""Running Flower: a private SuperLink, `flwr run`, and supervision."""
