"""Running a simulation: a private SuperLink, `flwr run`, and supervision."""
