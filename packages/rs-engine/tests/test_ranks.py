"""Which GPU a process of srun takes. Lightning is real; CUDA and the process group are mocks."""

import os
import sys
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
import torch
from lightning.fabric.accelerators import cuda

from rs_engine import ranks
from rs_engine.errors import UsageError


@pytest.fixture
def srun(monkeypatch):
    """Yield a function that launches one task of srun and returns the mocks."""

    def launch(gpus, accelerator="cuda", **slurm):
        job = {"NNODES": 1, "NODEID": 0, "STEP_ID": 0, "JOB_NAME": "fgaa"} | slurm
        os.environ.update({f"SLURM_{name}": str(value) for name, value in job.items()})
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        ranks.launch(accelerator, None)
        return mocks

    mocks = SimpleNamespace(set_device=Mock(), join=Mock())
    monkeypatch.setattr(torch.cuda, "set_device", mocks.set_device)
    monkeypatch.setattr(torch.distributed, "init_process_group", mocks.join)
    monkeypatch.setattr(torch.distributed, "new_group", Mock())
    monkeypatch.setattr(cuda, "_check_cuda_matmul_precision", Mock())
    monkeypatch.setattr("atexit.register", Mock())
    monkeypatch.setattr("lightning.fabric.utilities.rank_zero.rank_zero_only.rank", 0)
    for name in ("fabric", "_messages", "_failures"):
        monkeypatch.setattr(ranks, name, None)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "NCCL_"))}
    environment |= {"OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
    stdout = sys.stdout
    with patch.dict(os.environ, environment, clear=True):
        yield launch
    if sys.stdout.name == os.devnull:
        sys.stdout.close()
        sys.stdout = stdout


@pytest.mark.parametrize(
    "layout",
    [
        {"NTASKS": 8, "NTASKS_PER_NODE": 4, "STEP_TASKS_PER_NODE": "4(x2)"},
        {"NTASKS": 8, "STEP_TASKS_PER_NODE": "4(x2)"},  # --ntasks alone
        {"NTASKS": 8, "NTASKS_PER_NODE": 6, "STEP_TASKS_PER_NODE": "4(x2)"},  # part of a job
        {"NTASKS": 8, "STEP_TASKS_PER_NODE": "2(x2),4", "NNODES": 3, "NODEID": 2},
    ],
)
@pytest.mark.parametrize(("gpus", "index"), [(1, 0), (4, 3), (8, 3)])
def test_a_task_takes_its_only_gpu_or_that_of_its_local_rank(srun, layout, gpus, index):
    mocks = srun(gpus, **{"NNODES": 2, "NODEID": 1, "PROCID": 7, "LOCALID": 3} | layout)
    device = torch.device("cuda", index)
    assert ranks.fabric.device == device
    mocks.set_device.assert_called_once_with(device)
    assert (ranks.rank(), ranks.count()) == (7, 8)
    joined = mocks.join.call_args.kwargs
    assert (joined["rank"], joined["world_size"], joined["device_id"]) == (7, 8, device)
    assert ("NCCL_P2P_DISABLE" in os.environ) == (gpus == 1)


def test_too_few_gpus_are_refused(srun):
    with pytest.raises(UsageError, match="4 processes need a GPU each, but PyTorch finds 2"):
        srun(2, NTASKS=4, PROCID=0, LOCALID=0)


def test_only_srun_gives_each_process_a_gpu_of_its_own(srun, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UsageError, match="2 processes need a GPU each, but PyTorch finds 1"):
        ranks.launch("cuda", 2)


def test_other_accelerators_run_in_one_process(srun):
    ranks.launch("mps", 1)
    with pytest.raises(UsageError, match="not on mps"):
        srun(0, "mps", NTASKS=2, PROCID=0, LOCALID=0)


def test_a_silent_rank_can_print_anything(srun):
    srun(0, "cpu", NTASKS=2, NTASKS_PER_NODE=2, PROCID=1, LOCALID=1)
    print("船 \udcff")
    assert sys.stdout.name == os.devnull


def test_a_second_launch_does_nothing(srun):
    mocks = srun(0, "cpu", NTASKS=2, PROCID=0, LOCALID=0)
    joined = ranks.fabric
    ranks.launch("cpu", None)
    with pytest.raises(UsageError, match="already runs in 2"):
        ranks.launch("cpu", 3)
    assert ranks.fabric is joined
    mocks.join.assert_called_once()


def test_a_notebook_cannot_start_processes(srun, monkeypatch):
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    ranks.launch("cpu", 1)
    with pytest.raises(UsageError, match="Use a script"):
        ranks.launch("cpu", 2)
