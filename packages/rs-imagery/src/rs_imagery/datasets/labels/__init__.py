"""The parts that every label format is built from."""
