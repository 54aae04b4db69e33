"""Adding up the results of many images: in all, by zone, and on a page for a colleague."""
