"""The first version of the rules of reading, on which some federations' rows still rest."""
