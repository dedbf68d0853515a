"""Random histories of a federation, held to an oracle that knows only the sites' files."""
