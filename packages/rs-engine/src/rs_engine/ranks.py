"""The processes (ranks) that share one job, and the messages between them.

Lightning Fabric starts or joins them. Every function here also works in a single process.
"""

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import zip_longest
from typing import Any, TypeVar

from rs_engine.errors import Stopped, UsageError

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=1)  # One rank's scene can take hours longer than another's.
_WAIT_FOR_SAME_ERROR = timedelta(seconds=10)

fabric: Any = None
"""Lightning's `Fabric` once several processes have joined, and None until then."""
_messages: Any = None  # The process group for Python objects. It is on the CPU even with GPUs.
_failures: Any = None  # The process group for errors, which has a short timeout.


def launch(accelerator: str, devices: int | None) -> None:
    """Join the processes of torchrun or srun, or else run this program in `devices` processes.

    `accelerator` is a device type, such as `cuda`. All ranks but the first lose their standard
    output, so that results are printed once. A second call does nothing.
    """
    global fabric, _messages, _failures
    if fabric:
        if devices not in (None, fabric.strategy.num_processes):
            raise UsageError(
                f"This program already runs in {count()} processes, which cannot change."
            )
        return
    launcher, started, nodes = _launcher()
    total = started or devices or 1
    local = _srun_tasks_here(total // nodes) if launcher == "srun" else total // nodes
    if launcher and devices not in (None, local):
        raise UsageError(f"{launcher} already sets the number of processes. Leave out --devices.")
    if total == 1:
        return
    if accelerator not in ("cpu", "cuda"):
        raise UsageError(f"Several processes run on cpu or cuda, not on {accelerator}. Start one.")
    if hasattr(sys, "ps1"):  # Each new process would have to run the program from its start.
        raise UsageError("A notebook cannot start several processes. Use a script or a command.")
    import torch
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import lightning, slurm, torchelastic
    from lightning.fabric.strategies.ddp import DDPStrategy

    gpus = _gpu_indices(local, launcher) if accelerator == "cuda" else []
    if launcher == "srun":  # Lightning needs this variable, which only --ntasks-per-node sets.
        os.environ["SLURM_NTASKS_PER_NODE"] = str(local)
    if "OMP_NUM_THREADS" not in os.environ:  # Threads that fight for a core are many times slower.
        fair_share = max((os.cpu_count() or 1) // local, 1)
        torch.set_num_threads(min(torch.get_num_threads(), fair_share))
    for name in ("lightning.fabric", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    cluster = {
        "torchrun": torchelastic.TorchElasticEnvironment,
        "srun": slurm.SLURMEnvironment,
        "": lightning.LightningEnvironment,
    }[launcher]
    try:
        # A rank without objects, or one whose MRENet skips a branch, leaves parameters unused.
        strategy = DDPStrategy(
            parallel_devices=[torch.device("cuda", index) for index in gpus],
            cluster_environment=cluster(),
            find_unused_parameters=True,
        )
        # Lightning counts processes by `parallel_devices`, and checks `devices` against the GPUs
        # that this process sees.
        seen = len(set(gpus)) or local
        joined = Fabric(accelerator=accelerator, strategy=strategy, devices=seen, num_nodes=nodes)
        joined.launch()  # This also makes the process's GPU torch's current one.
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot start {total} processes: {error}") from None
    fabric, _messages = joined, torch.distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    _failures = torch.distributed.new_group(backend="gloo", timeout=_WAIT_FOR_SAME_ERROR)
    if rank():
        sys.stdout = open(os.devnull, "w", encoding="utf-8", errors="replace")  # noqa: PTH123, SIM115


def _gpu_indices(processes: int, launcher: str) -> list[int]:
    """Return the index of its GPU, as it sees it, for each process on this machine."""
    import torch

    found = torch.cuda.device_count()
    if found >= processes:
        return list(range(processes))
    if launcher == "srun" and found == 1:
        # --gpus-per-task 1 hides the other GPUs, and NCCL fails when it tries to reach them.
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
        return [0] * processes
    raise UsageError(
        f"{processes} processes need a GPU each, but PyTorch finds {found}. Use fewer."
    )


def _srun_tasks_here(even_share: int) -> int:
    """Return the number of tasks that srun started on this machine."""
    # The machines may differ: `4(x2),3` means two machines with 4 tasks, and one with 3.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [int(number) for number, machines in runs for _ in range(int(machines or 1))]
    return tasks[int(os.environ["SLURM_NODEID"])] if tasks else even_share


def _launcher() -> tuple[str, int, int]:
    """Return "torchrun", "srun" or "", and the numbers of processes and machines it started."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        total = int(env["WORLD_SIZE"])
        return "torchrun", total, total // int(env["LOCAL_WORLD_SIZE"])
    # An sbatch script or an salloc shell sees its job's tasks, but is alone until it calls srun.
    in_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env
    total = int(env.get("SLURM_STEP_NUM_TASKS", env.get("SLURM_NTASKS", 1)))
    if "SLURM_PROCID" in env and total > 1 and not in_script:
        return "srun", total, int(env.get("SLURM_NNODES", 1))
    return "", 0, 1


def rank() -> int:
    """Return the number of this process, from 0."""
    return fabric.global_rank if fabric else 0


def count() -> int:
    """Return the number of processes on all machines together."""
    return fabric.world_size if fabric else 1


def gather(value: T) -> list[T]:
    """Return the values of all ranks, in order. Every rank must call it."""
    if not fabric:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * count()
    try:
        distributed.all_gather_object(values, value, _messages)
    except RuntimeError as error:
        raise Stopped(f"Process {rank()} lost the others. See their messages.", 2) from error
    return values


def on_first(work: Callable[[], T]) -> T:
    """Call `work` on the first rank only, and return its result or raise its error on all."""
    outcome: tuple[Any, Exception | None] = None, None
    if not rank():
        try:
            outcome = work(), None
        except (ValueError, OSError) as error:
            outcome = None, error
    result, failure = gather(outcome)[0]
    if failure:
        raise failure
    return result


def share(items: Sequence[T]) -> Sequence[T]:
    """Return this rank's share of the items. Each item goes to exactly one rank."""
    return items[rank() :: count()]


def rejoin(results: Sequence[T]) -> list[T]:
    """Return all ranks' results for their `share` of some items, in the order of the items."""
    gap: Any = object()
    turns = zip_longest(*gather(results), fillvalue=gap)
    return [result for turn in turns for result in turn if result is not gap]


def reported_by_first() -> bool:
    """Return whether a failing rank may stay silent, because all fail and the first reports it."""
    if not fabric:
        return False
    import torch

    try:
        torch.distributed.all_reduce(torch.zeros(1), group=_failures)
    except RuntimeError:
        return False
    return rank() > 0


def leave() -> None:
    """Close the connection to the other processes, at the end of the program."""
    if fabric:
        from torch import distributed

        distributed.destroy_process_group()
