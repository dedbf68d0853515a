"""A site's own data, as it is on the disk now."""
