"""Checks that our detector computes what mmrotate's does, as a whole and part by part."""
