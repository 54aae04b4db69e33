import os

# Tiny models gain little from threads, so two test processes with one thread each are faster.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
