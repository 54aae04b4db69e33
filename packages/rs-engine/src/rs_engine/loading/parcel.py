"""Any Python object as a file, in which its arrays and tensors are one block of bytes.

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
    """The file holds the block, then the pickle, and then the place where that starts."""
    try:
        with path.open("wb") as file:
            _Packer(rest := io.BytesIO(), file).dump(contents)
            start = file.tell()
            file.write(rest.getbuffer())
            file.write(start.to_bytes(_LENGTH_BYTES))
    except OSError as error:
        raise OSError(
            f"Cannot write samples to {path.parent}: {error.strerror}. Set TMPDIR to a larger "
            "disk, or lower train.workers."
        ) from None


def open_parcel(parcel: Tensor, on_device: Tensor | None = None) -> Any:
    """Return what the file with these bytes holds. Nothing large is copied.

    Its arrays are views of `parcel`, and so are its tensors, unless a copy is given `on_device`.
    """
    host = parcel.numpy()
    start = int.from_bytes(host[-_LENGTH_BYTES:].tobytes())
    block = (parcel if on_device is None else on_device)[:start]
    return _Unpacker(io.BytesIO(host[start:].tobytes()), host, block).load()


class _Unpacker(pickle.Unpickler):
    def __init__(self, rest: BinaryIO, host: NDArray[np.uint8], block: Tensor) -> None:
        super().__init__(rest)
        self.host, self.as_type = host, cache(block.view)

    def persistent_load(self, place: Any) -> Any:
        offset, dtype, shape, strides = place
        if isinstance(dtype, torch.dtype):
            return self.as_type(dtype).as_strided(shape, strides, offset // dtype.itemsize)
        return np.ndarray(shape, dtype, self.host, offset)


class _Packer(pickle.Pickler):
    def __init__(self, rest: BinaryIO, block: BinaryIO) -> None:
        super().__init__(rest, pickle.HIGHEST_PROTOCOL)
        self.block = block
        self.written: dict[int, tuple[Any, Any]] = {}  # It keeps each alive, so no id is reused.

    def persistent_id(self, value: Any) -> Any:
        if not (type(value) is Tensor or (type(value) is np.ndarray and not value.dtype.hasobject)):
            return None
        if id(value) not in self.written:
            self.written[id(value)] = value, self._write(value)
        return self.written[id(value)][1]

    def _write(self, value: Any) -> tuple[int, Any, tuple[int, ...], tuple[int, ...]]:
        offset, strides = self.block.tell(), tuple[int, ...]()
        if isinstance(value, Tensor):
            dense = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach())
            strides = dense.stride()
            self.block.write(dense.view(-1).view(torch.uint8).numpy().data)
        else:
            self.block.write(value.tobytes())
        self.block.write(bytes(-self.block.tell() % _ALIGNMENT))
        return offset, value.dtype, tuple(value.shape), strides
