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

import numpy as np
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


def without_turned_norms(model: Any) -> Any:
    """Return an ONNX model in which maps are normalised over their channels as they lie.

    ONNX normalises only the last axis. OpenVINO would copy each map twice for that, which takes
    as long as all the convolutions.
    """
    from onnxscript import ir, rewriter

    def turned(op: Any, x: Any, gain: Any) -> Any:
        inputs = op.Transpose(x, perm=[0, 2, 3, 1]), gain
        bias = rewriter.pattern.Var("bias", can_match_none=True)
        norm = op.LayerNormalization(*inputs, bias, axis=-1, _outputs=["norm"])
        return op.Transpose(norm, perm=[0, 3, 1, 2])

    def in_place(op: Any, x: Any, gain: Any, bias: Any, norm: Any) -> Any:
        def constant(values: Any, dtype: Any = np.float32) -> Any:
            return op.Constant(value=ir.tensor(np.array(values, dtype)))

        mean = constant(np.full((1, x.shape[1], 1, 1), 1 / x.shape[1]))
        epsilon, per_channel = norm.producer().attributes["epsilon"], constant([-1, 1, 1], np.int64)
        centred = op.Sub(x, op.Conv(x, mean))
        variance = op.Add(op.Conv(op.Mul(centred, centred), mean), constant(epsilon.value))
        unit = op.Mul(centred, op.Pow(variance, constant(-0.5)))
        scaled = op.Mul(unit, op.Reshape(gain, per_channel))
        return scaled if bias is None else op.Add(scaled, op.Reshape(bias, per_channel))

    def is_known(context: Any, x: Any, **_: Any) -> bool:
        return x.shape is not None and isinstance(x.shape[1], int)

    rule = rewriter.pattern.RewriteRule(turned, in_place, is_known, remove_nodes=False)
    return rewriter.rewrite(model, [rule])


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
