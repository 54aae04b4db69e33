"""From scores to things to act on: probabilities, thresholds with a promise, and error bars."""
