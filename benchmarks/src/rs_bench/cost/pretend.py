"""A simulated GPU, which computes on the CPU but refuses to mix its tensors with the CPU's.

It also counts what would cost a GPU time: calls of operators, and waits for a value from it.

    with pretending() as counts:
        sum(network.to(DEVICE).losses(images.to(DEVICE), targets).values()).backward()
    counts["calls"], counts["waits"]

Importing this changes torch for the whole process, and must come before any backward pass, so run
it in a separate process. It proves nothing about a real device's kernels, memory or mixed
precision. torch has no public way to add a device, so this file alone uses its private names.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
DEVICE = torch.device("pretend", 0)
_WAITS = {"nonzero", "_local_scalar_dense", "masked_select", "_unique2", "unique_dim", "nms"}
_WAITS |= {"equal", "bincount"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_counts = Counter[str]()


class OnDevice(torch.Tensor):
    """A tensor on the simulated device. Its values are in the CPU tensor `held`."""

    __torch_function__: Any = torch._C._disabled_torch_function_impl
    held: torch.Tensor

    def __new__(cls, data: torch.Tensor) -> Any:
        """Return a tensor on the device that holds the CPU tensor `data`."""
        layout = data.shape, data.stride(), data.storage_offset()
        made = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=data.dtype, device=DEVICE)
        made.held = data
        return made

    def __repr__(self) -> str:  # type: ignore[override]
        return f"OnDevice({self.held})"

    def tolist(self) -> Any:
        """Return the values as Python lists, which counts as a wait."""
        _counts["waits"] += 1
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _run(func, args, kwargs or {})


def _run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operator on the CPU, after checking its tensors' devices, and count it."""
    name = func.overloadpacket.__name__
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    here = any(isinstance(t, OnDevice) for t in tensors)
    asked = kwargs.get("device")
    there = torch.device(asked).type == "pretend" if asked is not None else here
    if not (here or there):
        return func(*args, **kwargs)
    if name in _INDEXING:
        _counts["waits"] += any(i is not None and i.dtype == torch.bool for i in args[1])
        tensors = [args[0], *args[2:3]] if isinstance(args[0], OnDevice) else tensors
    if here and name != "copy_" and any(not isinstance(t, OnDevice) and t.ndim for t in tensors):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")
    _counts["calls"] += not func.is_view
    _counts["waits"] += name in _WAITS or (here and not there)
    plain_args, plain_kwargs = tree_map_only(OnDevice, lambda t: t.held, (args, dict(kwargs)))
    if asked is not None:
        plain_kwargs["device"] = torch.device("cpu")
    result = func(*plain_args, **plain_kwargs)
    if not there or (name == "copy_" and not isinstance(args[0], OnDevice)):
        return result
    wrapped = tree_map_only(torch.Tensor, OnDevice, result)
    if here and "foreach" not in name:
        return return_and_correct_aliasing(func, args, kwargs, wrapped)
    return wrapped


class _Operators(TorchDispatchMode):
    """Sends every operator through `_run`, including those that create a tensor on the device."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _run(func, args, kwargs or {})


class _Constants(TorchFunctionMode):
    """Handles Python lists and numbers, which torch turns into tensors before `_run` sees them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        on_device = bool(args) and isinstance(args[0], OnDevice)
        if name == "new_tensor" and on_device:
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if name in ("tensor", "as_tensor") and "pretend" in str(kwargs.get("device")):
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if name == "__getitem__" and on_device:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            lists = (torch.tensor(i or [0])[: len(i)] if isinstance(i, list) else i for i in index)
            args = args[0], tuple(lists)
        if name == "__setitem__" and on_device and not torch.is_tensor(args[2]):
            args = *args[:2], torch.tensor(args[2], dtype=args[0].dtype).to(DEVICE)
        return func(*args, **kwargs)


@contextmanager
def pretending() -> Iterator[Counter[str]]:
    """Let `DEVICE` work inside the block, without mixed precision, and yield its counts."""
    real = torch.autocast.__init__

    def switched_off(self: torch.autocast, *_: Any, **__: Any) -> None:
        real(self, "cpu", enabled=False)

    with mock.patch.object(torch.autocast, "__init__", switched_off), _Constants(), _Operators():
        yield _counts
