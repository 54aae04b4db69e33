"""An image's bands: which ones to read, their value ranges, and where data is missing."""
