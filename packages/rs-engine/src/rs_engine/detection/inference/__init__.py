"""Running a network over images of any size and resolution."""
