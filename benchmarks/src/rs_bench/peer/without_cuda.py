"""`without_cuda.py SCRIPT ARGUMENT...` runs a tool of mmrotate 0.3 on the CPU, not on a GPU."""

import runpy
import sys
from unittest.mock import patch

if __name__ == "__main__":
    del sys.argv[0]
    with patch("torch.nn.Module.cuda", lambda module, device: module):
        runpy.run_path(sys.argv[0], run_name="__main__")
