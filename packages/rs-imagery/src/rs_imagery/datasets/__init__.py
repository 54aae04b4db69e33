"""Reading a labelled dataset, whatever its format."""
