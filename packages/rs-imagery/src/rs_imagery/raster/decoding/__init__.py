"""Image files: opening them safely, and what they say about themselves."""
