"""Pictures of boxes on images, for people to look at."""
