"""Plain files: finding them, reading text and XML, and writing without losing a user's work."""
