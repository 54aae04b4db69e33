"""Synthetic scenes, for trying the toolkit without any data."""
