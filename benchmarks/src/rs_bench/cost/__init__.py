"""Costs that are counted and not timed, so that they are the same on every machine."""
