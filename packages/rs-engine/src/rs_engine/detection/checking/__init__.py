"""Letting a person check detections: the tiles, the page that shows them, and their counts."""
