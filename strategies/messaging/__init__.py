"""How the server reaches its clients, and what passes between them."""
