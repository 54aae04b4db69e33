"""Time and memory: against mmrotate, with and without Bayesian draws, and on large inputs."""
