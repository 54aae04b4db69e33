"""Running a network's convolutions in OpenVINO, which is faster than PyTorch on a CPU.

The steps whose shapes depend on what is found, such as NMS, stay in PyTorch.
"""

import hashlib
import inspect
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from rs_boxes import Detections
from rs_engine.choices import Precision
from rs_engine.config.model_file import checksum_of
from rs_engine.detection.inference.appearance import looked_at
from rs_engine.detection.inference.graphs import optional, trace, without_turned_norms
from rs_engine.detection.settings import DetectionSettings
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_imagery import whole

_PRECISIONS = {Precision.FLOAT32: "f32", Precision.BFLOAT16: "bf16", Precision.FLOAT16: "f16"}
_KEPT_GRAPHS = 8
_TOLERANCE = 0.1  # of a map's size. Rounding stays far below it, and a wrong graph far above.


class OpenVINONetwork:
    """A `Compilable` network whose `search` goes through OpenVINO. It is compiled on first use."""

    def __init__(self, network: Any, settings: DetectionSettings[Any], hardware: Hardware) -> None:
        if not hardware.is_cpu:
            raise UsageError(
                "The runtime openvino is for a CPU. Add --device cpu, or leave it out."
            )
        self._openvino = optional("openvino", "openvino")
        self._network, self._settings, self._hardware = network, settings, hardware
        self._requests, self._turn = dict[Any, Any](), Lock()

    def search(self, images: Tensor) -> tuple[list[Detections], Sequence[Tensor]]:
        """Return each image's detections, and as much of the backbone's maps as is looked at."""
        size, window = images.shape[2:], self._settings.predict.window
        is_small = min(size) < self._network.least_side
        if is_small or not (size == (window, window) or self._takes_any_size):
            return self._network.search(images)
        found, shown = [], []
        with self._network.at_means(), self._turn:  # Each run reuses the last one's memory.
            for image in images.split(1):
                outputs = self._run(image)
                shown.append([level.clone() for level in outputs[: self._shown]])
                found += self._network.decode(outputs[self._shown :], size)
        return found, [torch.cat(level) for level in zip(*shown, strict=True)]

    def _steps(self, pixels: Tensor) -> list[Tensor]:
        """Return the graph's outputs for pixels (1, H, W, bands). Maps too have channels last."""
        features = self._network.features(pixels.movedim(3, 1))
        outputs = *looked_at(features), *self._network.convolve(features)
        return [values.movedim(1, 3) if values.ndim == 4 else values for values in outputs]

    def _run(self, image: Tensor) -> list[Tensor]:
        pixels, window = image.movedim(1, 3).contiguous().numpy(), self._settings.predict.window
        kind = pixels.dtype, pixels.shape if image.shape[2:] == (window, window) else None
        if kind not in self._requests:
            self._requests[kind] = self._compiled(*kind)
        results = self._requests[kind].infer(pixels, share_inputs=True, share_outputs=True)
        outputs = map(torch.from_numpy, results.to_tuple())
        return [values.movedim(3, 1) if values.ndim == 4 else values for values in outputs]

    @cached_property
    @torch.no_grad()
    def _shown(self) -> int:
        return len(looked_at(self._network.features(self._noise(64, 64))))

    @cached_property
    @torch.no_grad()
    def _takes_any_size(self) -> bool:
        """Whether the graph is right for an odd size too. Attention over a whole window is not."""
        image = self._noise(self._network.least_side + 37, self._network.least_side + 101)
        with suppress(RuntimeError), self._network.at_means(), self._turn:
            wanted = self._steps(image.movedim(1, 3))
            wanted = [values.movedim(3, 1) if values.ndim == 4 else values for values in wanted]
            pairs = zip(self._run(image), wanted, strict=True)
            return all((got - right).norm() <= _TOLERANCE * right.norm() for got, right in pairs)
        return False

    def _compiled(self, dtype: Any, shape: Sequence[int] | None) -> Any:
        """Return what runs the graph on such pixels. It is faster if it knows their `shape`."""
        options = {
            "INFERENCE_PRECISION_HINT": _PRECISIONS[self._hardware.precision],
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_HYPER_THREADING": True,  # Without it, a virtual machine uses half its cores.
            "ENABLE_CPU_PINNING": False,
        }
        core = self._openvino.Core()
        try:
            model = core.read_model(self._graph)
            if shape:
                model.reshape(list(shape))
            steps = self._openvino.preprocess.PrePostProcessor(model)
            steps.input().tensor().set_element_type(self._openvino.Type(dtype))
            return core.compile_model(steps.build(), "CPU", options).create_infer_request()
        except RuntimeError as error:
            cause = str(error).strip().rpartition("\n")[2][:200]
            raise UsageError(f"OpenVINO cannot run this model ({cause}). Leave it out.") from error

    @cached_property
    def _graph(self) -> bytes:
        """The ONNX file's content. The last few are kept, since making one is slow."""
        window = self._settings.predict.window
        about = self._settings.model_dump(mode="json")["model"], window, torch.__version__
        name = checksum_of(self._network, about, _source_checksum(self._network))
        file = Path(torch.hub.get_dir()).with_name("rs-engine") / f"{name}.onnx"
        with suppress(OSError, RuntimeError):  # A damaged file is made again.
            self._openvino.Core().read_model(content := file.read_bytes())
            return content
        log.info("The model is being compiled for OpenVINO. That is needed only once.")
        with torch.autocast("cpu", enabled=False):
            example = self._noise(window, window).movedim(1, 3).contiguous()
            model = trace(self._network, self._steps, example, (1, 2))
        content = without_turned_norms(model).SerializeToString()
        with suppress(OSError):  # A home folder may be read-only.
            with whole(file) as path:
                path.write_bytes(content)
            for old in sorted(file.parent.glob("*.onnx"), key=_time)[:-_KEPT_GRAPHS]:
                old.unlink()
        return content

    def _noise(self, height: int, width: int) -> Tensor:
        shape = 1, self._settings.data.channels, height, width
        return 255 * torch.rand(shape, generator=torch.Generator().manual_seed(0))


def _source_checksum(network: nn.Module) -> str:
    """Return a checksum of the code of the network's layers, since a graph outlives an edit."""
    kinds = {kind for module in network.modules() for kind in type(module).__mro__[:-1]}
    digest = hashlib.sha256()
    for module in sorted({__name__, trace.__module__, *(kind.__module__ for kind in kinds)}):
        try:
            digest.update(inspect.getsource(sys.modules[module]).encode())
        except (KeyError, OSError, TypeError):  # A notebook's classes hold only while it runs.
            digest.update(repr(sorted(map(id, kinds))).encode())
    return digest.hexdigest()


def _time(file: Path) -> float:
    return file.stat().st_mtime
