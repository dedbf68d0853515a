"""Reading images, with their boxes, masks and captions."""
