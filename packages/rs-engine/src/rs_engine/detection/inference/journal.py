"""Saving what the windows of a long search have shown, so that it can go on after being killed."""

import json
import secrets
import time
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from rs_boxes import Detections
from rs_engine.detection.inference.appearance import Appearance
from rs_engine.detection.inference.window_batches import Look, Sight
from rs_imagery import whole

_EVERY = 10  # seconds

_Key = tuple[float, ...]


class Journal:
    """A folder of the sights of one search. It must be new for each image, model and option."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._saved_at = folder, time.monotonic()
        self._earlier: dict[_Key, Sight] = {}
        self._unsaved: dict[_Key, Sight] = {}
        for file in folder.glob("*.safetensors"):
            with suppress(SafetensorError, LookupError, OSError, ValueError):  # It is done again.
                self._earlier |= _read(file)

    def __len__(self) -> int:
        return len(self._earlier)

    def get(self, look: Look) -> Sight | None:
        """Return what an earlier search saw in this window, if it got there."""
        return self._earlier.get(_key(look))

    def add(self, look: Look, sight: Sight) -> None:
        """Note a sight. Those of every ten seconds are saved together."""
        self._unsaved[_key(look)] = sight
        if time.monotonic() - self._saved_at >= _EVERY:
            self.save()

    def save(self) -> None:
        """Write the sights that are not on disk yet."""
        if self._unsaved:
            with whole(self._folder / f"{secrets.token_hex(8)}.safetensors") as path:
                path.write_bytes(_packed(self._unsaved))
        self._unsaved, self._saved_at = {}, time.monotonic()


def _key(look: Look) -> _Key:
    return *look.window, look.scale


def _packed(sights: dict[_Key, Sight]) -> bytes:
    tensors, listed = dict[str, Tensor](), []
    for number, (key, (found, appearance, has_data)) in enumerate(sights.items()):
        parts = [found.boxes, found.scores, found.labels, *appearance[:2], torch.tensor(has_data)]
        parts += found.columns.values()
        tensors |= {f"{number}/{n}": part.contiguous().clone() for n, part in enumerate(parts)}
        listed.append([key, appearance[2:], list(found.columns)])
    return save(tensors, {"sights": json.dumps(listed)})


def _read(file: Path) -> dict[_Key, Sight]:
    sights = {}
    with safe_open(file, "pt") as stored:
        for number, (key, cells, names) in enumerate(json.loads(stored.metadata()["sights"])):
            parts = (stored.get_tensor(f"{number}/{n}").clone() for n in range(6 + len(names)))
            boxes, scores, labels, mean, deviations, has_data, *columns = parts
            found = Detections(boxes, scores, labels, dict(zip(names, columns, strict=True)))
            sights[(*key,)] = Sight(found, Appearance(mean, deviations, *cells), has_data.numpy())
    return sights
