"""Getting samples and images ready in the background while a network computes."""
