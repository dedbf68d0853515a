"""How the ledger keeps several models apart, and joins them in one register."""
