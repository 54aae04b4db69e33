"""Super-resolution that says where it is unsure."""

from rs_superres.lesrcnn import DRAWS, LESRCNN, SCALES, bicubic

__all__ = ["DRAWS", "LESRCNN", "SCALES", "bicubic"]
