"""Keeping the data that a model is scored on apart from the data that it learns from."""
