"""Images of any size, band count and depth, read one window at a time."""
