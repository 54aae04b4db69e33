"""The first stage of the system: enlarging images (§5)."""
