"""Settings, the user's changes to them, and the model files that store them."""
