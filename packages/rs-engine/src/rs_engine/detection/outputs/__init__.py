"""What `predict` gives: a `Prediction` in memory, or a folder of results with its review page."""
