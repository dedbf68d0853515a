"""Reading tables, and the texts in them."""
