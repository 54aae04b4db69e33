"""Turning a network's steps into an ONNX graph."""

import importlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn

from rs_engine.detection.network import Compilable
from rs_engine.errors import UsageError

_IR_VERSION = 9  # The ONNX Runtime that comes with X-AnyLabeling may read no later one.
_CONVERTER = "openvino.tools.ovc"


def optional(module: str, extra: str) -> Any:
    """Return a module that an extra installs, with its reports to its makers turned off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with ExitStack() as restoring:
        if _CONVERTER not in sys.modules:  # OpenVINO would import it, and it reports each import.
            sys.modules[_CONVERTER] = None  # type: ignore[assignment]
            restoring.callback(sys.modules.pop, _CONVERTER)
        try:
            return importlib.import_module(module)
        except ImportError:
            raise UsageError(
                f"This needs the package {module}. Install the app with its extra `{extra}`, as "
                f"in fgaa[{extra}]."
            ) from None


def trace(
    network: Compilable,
    steps: Callable[[Tensor], Sequence[Tensor]],
    example: Tensor,
    free_axes: Sequence[int] = (),
) -> Any:
    """Return the ONNX model of `steps`, which use the network's weights, for input like `example`.

    The input may have any length along the `free_axes`, unless the steps depend on that.
    """
    op = optional("onnxscript", "onnx").opset18

    def hypot(a: Any, b: Any) -> Any:
        return op.Sqrt(op.Add(op.Mul(a, a), op.Mul(b, b)))

    shapes = [dict.fromkeys(free_axes, torch.export.Dim.AUTO)]
    try:
        with torch.no_grad(), network.at_means(), _quietly():
            program: Any = torch.onnx.export(
                _Steps(network, steps).eval(),
                (example,),
                input_names=["images"],
                opset_version=op.version,
                dynamic_shapes=shapes,
                custom_translation_table={torch.ops.aten.hypot.default: hypot},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UsageError(
            f"This model has a step that ONNX cannot express ({cause}). Models of the presets "
            "fast, small and large have none."
        ) from error
    model = program.model_proto
    model.ir_version, graph = _IR_VERSION, model.graph
    # These hold stack traces, with the paths of this machine.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return model


class _Steps(nn.Module):
    def __init__(self, network: Any, steps: Callable[[Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.network, self.steps = network, steps

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        return self.steps(images)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's notes on its own workings."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(earlier)
