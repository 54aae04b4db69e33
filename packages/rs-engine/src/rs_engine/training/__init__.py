"""The parts of the training loop: a step, the history, checkpoints and logs."""
