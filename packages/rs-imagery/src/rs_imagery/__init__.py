"""Aerial imagery and its labels: from files to training windows, and from detections to files.

`__init__.pyi` lists the public names. Each is imported at its first use, so that a program that
only checks a path does not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
