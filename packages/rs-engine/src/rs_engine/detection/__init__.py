"""Object detection on the engine: its task, whole-scene prediction, scoring and commands."""
