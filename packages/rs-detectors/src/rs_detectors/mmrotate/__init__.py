"""Importing mmrotate's Oriented R-CNN checkpoints, without mmrotate and without running code."""

from rs_detectors.mmrotate.checkpoint import CheckpointError, read_checkpoint
from rs_detectors.mmrotate.importing import Imported, import_checkpoint

__all__ = ["CheckpointError", "Imported", "import_checkpoint", "read_checkpoint"]
