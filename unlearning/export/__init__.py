"""A model outside its federation."""
