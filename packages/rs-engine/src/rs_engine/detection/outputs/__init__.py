"""A folder of results: each image's files, the files that hold all images, and the review."""
