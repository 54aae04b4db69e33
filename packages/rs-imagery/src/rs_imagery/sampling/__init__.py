"""Endless, seeded streams of training samples."""
