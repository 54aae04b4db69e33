"""Super-resolution that says where it is unsure."""

from rs_superres.lesrcnn import LESRCNN, SCALES, bicubic

__all__ = ["LESRCNN", "SCALES", "bicubic"]
