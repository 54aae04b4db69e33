"""Object detection. `api` has the calls that users make, and the folders hold their work."""
