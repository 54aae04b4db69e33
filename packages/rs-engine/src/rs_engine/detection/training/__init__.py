"""Training a detector: its task, and choosing its scale, windows and batch."""
