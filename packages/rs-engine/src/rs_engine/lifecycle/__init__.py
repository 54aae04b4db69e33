"""What all tasks share around the loop: the run's folder, the hold-out and demo data."""
