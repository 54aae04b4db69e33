import os

# Tiny models gain little from threads, so two test processes with one thread each are faster.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch

# Many tests expect a CPU's exactly repeatable sums. test_devices.py covers a GPU that is present.
if torch.accelerator.is_available():
    os.environ.setdefault("RS_DEVICE", "cpu")
