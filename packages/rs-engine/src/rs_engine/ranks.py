"""The processes that share one command, and what they tell each other.

Lightning starts or finds them. In a single process, every function here is trivial.
"""

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import chain, zip_longest
from typing import Any, TypeVar

from rs_engine.errors import Stopped, UsageError

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=1)  # One rank's scene can take hours longer than another's.
_WAIT_FOR_SAME_ERROR = timedelta(seconds=10)

fabric: Any = None
"""Lightning's handle on the processes, once there are several."""
_messages: Any = None  # A group on the CPU, whatever carries the gradients.
_failures: Any = None  # Another, in which no rank waits long.


def launch(accelerator: str, devices: int | None) -> None:
    """Join the processes of torchrun or srun, or else run this command in `devices` of them."""
    global fabric, _messages, _failures
    launcher, started, nodes = _launcher()
    count = started or devices or 1
    here = _tasks_here(count // nodes) if launcher == "srun" else count // nodes
    if launcher and devices not in (None, here):
        raise UsageError(f"{launcher} started {here} processes a machine. Leave out --devices.")
    if count == 1:
        return
    if accelerator not in ("cpu", "cuda"):
        raise UsageError(
            f"Several processes run on cpu or cuda, not on {accelerator}. "
            "Start only one, or add --device cpu."
        )
    import torch
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import lightning, slurm, torchelastic
    from lightning.fabric.strategies.ddp import DDPStrategy

    gpus = _gpus(here, launcher) if accelerator == "cuda" else []
    if launcher == "srun":  # Lightning insists on it, and only --ntasks-per-node sets it.
        os.environ["SLURM_NTASKS_PER_NODE"] = str(here)
    if "OMP_NUM_THREADS" not in os.environ:  # Threads that fight for a core are many times slower.
        fair_share = max((os.cpu_count() or 1) // here, 1)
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
        # Lightning counts processes by `parallel_devices`, and checks `devices` against those seen.
        seen = len(set(gpus)) or here
        joined = Fabric(accelerator=accelerator, strategy=strategy, devices=seen, num_nodes=nodes)
        joined.launch()  # This also makes the process's GPU torch's current one.
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot start {count} processes: {error}") from None
    fabric, _messages = joined, torch.distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    _failures = torch.distributed.new_group(backend="gloo", timeout=_WAIT_FOR_SAME_ERROR)
    if rank():
        sys.stdout = open(os.devnull, "w", encoding="utf-8", errors="replace")  # noqa: PTH123, SIM115


def _gpus(processes: int, launcher: str) -> list[int]:
    """For each process on this machine, the index under which it sees its GPU."""
    import torch

    found = torch.cuda.device_count()
    if found >= processes:
        return list(range(processes))
    if launcher == "srun" and found == 1:
        # --gpus-per-task 1 hides the others' GPUs, and NCCL fails when it tries to reach them.
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
        return [0] * processes
    raise UsageError(f"Each of {processes} processes needs a GPU, and {found} are seen.")


def _tasks_here(even_share: int) -> int:
    """srun may fill machines unevenly. It writes two with 4 tasks and one with 3 as `4(x2),3`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [int(each) for each, machines in runs for _ in range(int(machines or 1))]
    return tasks[int(os.environ["SLURM_NODEID"])] if tasks else even_share


def _launcher() -> tuple[str, int, int]:
    """What started this process beside others, if anything, with the processes and machines."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        count = int(env["WORLD_SIZE"])
        return "torchrun", count, count // int(env["LOCAL_WORLD_SIZE"])
    # An sbatch script or an salloc shell sees its job's tasks, but is alone until it calls srun.
    in_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env
    count = int(env.get("SLURM_STEP_NUM_TASKS", env.get("SLURM_NTASKS", 1)))
    if "SLURM_PROCID" in env and count > 1 and not in_script:
        return "srun", count, int(env.get("SLURM_NNODES", 1))
    return "", 0, 1


def rank() -> int:
    return fabric.global_rank if fabric else 0


def count() -> int:
    return fabric.world_size if fabric else 1


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    if not fabric:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * count()
    try:
        distributed.all_gather_object(values, value, _messages)
    except RuntimeError as error:
        raise Stopped(f"Process {rank()} has lost the others. See their messages.", 2) from error
    return values


def on_first(work: Callable[[], T]) -> T:
    """Only the first rank does it. All get its result, or its error."""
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
    """This rank's. Each item goes to exactly one."""
    return items[rank() :: count()]


def rejoin(results: Sequence[T]) -> list[T]:
    """Every rank's results for its `share`, in the order of the items."""
    gap: Any = object()
    return [one for one in chain(*zip_longest(*gather(results), fillvalue=gap)) if one is not gap]


def reported_by_first() -> bool:
    """For a rank that is failing: whether all the others are too, so that one message is enough."""
    if not fabric:
        return False
    import torch

    try:
        torch.distributed.all_reduce(torch.zeros(1), group=_failures)
    except RuntimeError:
        return False
    return rank() > 0


def leave() -> None:
    if fabric:
        from torch import distributed

        distributed.destroy_process_group()
