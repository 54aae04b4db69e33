"""Giving MRENet a start, from a pretrained backbone's features."""
