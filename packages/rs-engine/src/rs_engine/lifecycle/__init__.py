"""What all four tasks share around the loop: starting a run, the hold-out, and class names."""
