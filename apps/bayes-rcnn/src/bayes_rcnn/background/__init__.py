"""The last stage of the system: naming what surrounds an object (§6.6)."""
