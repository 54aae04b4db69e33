"""A parcel: a file that holds any Python object, with its arrays and tensors in one block.

Processes hand samples to each other this way. The block can be mapped into many processes at
once, or go to a GPU in one copy, and it needs no shared memory, of which containers have little.
Opening a parcel runs pickle, so open only those that this program has just written.
"""

import io
import pickle
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_ALIGNMENT = 64
_LENGTH_BYTES = 8


def write_parcel(path: Path, contents: Any) -> None:
    """Write an object as a parcel: the block of arrays, the pickle, and the pickle's offset."""
    try:
        with path.open("wb") as file:
            _Packer(pickled := io.BytesIO(), file).dump(contents)
            start = file.tell()
            file.write(pickled.getbuffer())
            file.write(start.to_bytes(_LENGTH_BYTES))
    except OSError as error:
        raise OSError(
            f"Cannot write samples to {path.parent}: {error.strerror}. Set the variable TMPDIR "
            "to a folder on a larger disk, or lower the setting train.workers."
        ) from None


def open_parcel(parcel: Tensor, on_device: Tensor | None = None) -> Any:
    """Return the object in a parcel, given the file's bytes (N,). No array or tensor is copied.

    Arrays are views of `parcel`. Tensors are views of `on_device`, a copy of the same bytes on
    another device, or of `parcel` if there is none.
    """
    host = parcel.numpy()
    start = int.from_bytes(host[-_LENGTH_BYTES:].tobytes())
    block = (parcel if on_device is None else on_device)[:start]
    return _Unpacker(io.BytesIO(host[start:].tobytes()), host, block).load()


class _Unpacker(pickle.Unpickler):
    """An unpickler that makes arrays and tensors as views of the block."""

    def __init__(self, pickled: BinaryIO, host: NDArray[np.uint8], block: Tensor) -> None:
        super().__init__(pickled)
        self.host, self.as_type = host, cache(block.view)

    def persistent_load(self, layout: Any) -> Any:
        offset, dtype, shape, strides = layout
        if isinstance(dtype, torch.dtype):
            return self.as_type(dtype).as_strided(shape, strides, offset // dtype.itemsize)
        return np.ndarray(shape, dtype, self.host, offset)


class _Packer(pickle.Pickler):
    """A pickler that writes arrays and tensors to the block, and pickles only their layouts."""

    def __init__(self, pickled: BinaryIO, block: BinaryIO) -> None:
        super().__init__(pickled, pickle.HIGHEST_PROTOCOL)
        self.block = block
        # Each array and its layout, by id. Holding the array keeps its id from being reused.
        self.written: dict[int, tuple[Any, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        if not (type(value) is Tensor or (type(value) is np.ndarray and not value.dtype.hasobject)):
            return None
        if id(value) not in self.written:
            self.written[id(value)] = value, self._write(value)
        return self.written[id(value)][1]

    def _write(self, value: Any) -> tuple[int, Any, tuple[int, ...], tuple[int, ...]]:
        """Append an array to the block, and return its offset, dtype, shape and strides."""
        offset, strides = self.block.tell(), tuple[int, ...]()
        if isinstance(value, Tensor):
            dense = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach())
            strides = dense.stride()
            self.block.write(dense.view(-1).view(torch.uint8).numpy().data)
        else:
            self.block.write(value.tobytes())
        self.block.write(bytes(-self.block.tell() % _ALIGNMENT))
        return offset, value.dtype, tuple(value.shape), strides
