"""Writing a detector as one ONNX file, in the layout that Deepness and X-AnyLabeling read.

Shapes: S × S pixels in the input, K classes, N candidate boxes.
"""

import json
import math
from collections.abc import Sequence
from copy import deepcopy
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import yaml
from torch import Tensor

from rs_boxes import to_corners
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.inference.graphs import optional, trace
from rs_engine.detection.network import Compilable
from rs_engine.detection.settings import DataSettings
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import Record
from rs_imagery.demo.scenes import demo_scene
from rs_imagery.raster.bands.layout import COLOURS

_SIDES = 64, 4096  # the least and the most pixels that the network may get
_SCALE_STEPS = 100  # Training rounds the scale to hundredths.
_SAMPLES, _COMPARED = 3, 50
_PIXELS, _SCORE = 0.1, 0.002  # how far the file may be from the model
_AGREEING = 0.95  # Rounding can settle a near tie between two proposals the other way.


def export(
    detector: SceneDetector,
    classes: Sequence[str],
    threshold: float,
    file: Path,
    size: int | None,
    overwrite: bool,
) -> Path:
    """Write the ONNX file and its YAML file, if the first agrees with the detector. Return it."""
    if file.suffix.lower() != ".onnx":
        raise UsageError(f"{file} does not end in .onnx. Give a name such as model.onnx.")
    data, predict = detector.settings.data, detector.settings.predict
    size = math.ceil(predict.window / data.scale) if size is None else size
    least, most = math.ceil(_SIDES[0] / data.scale), math.floor(_SIDES[1] / data.scale)
    if not (isinstance(size, int) and least <= size <= most):
        raise UsageError(
            f"For this model, the size must be from {least} to {most} px, not {size!r}."
        )
    record, beside = Record(file.parent, "export"), file.with_suffix(".yaml").name
    for name in (file.name, beside):
        if cause := record.why_kept(name, overwrite):
            raise UsageError(
                f"This would write {file.name} and {beside}, but {file.with_name(name)} {cause}. "
                "Choose another name, or add --overwrite to replace it."
            )
    record.check([])
    runtime = optional("onnxruntime", "onnx")
    if detector.settings.predict.tta or any(detector.stage_options.values()):
        log.warning("The file holds the detector alone, without --tta or any further stage.")

    log.info(f"Exporting for an input of {size:,} × {size:,} px, which can take a minute.")
    network: Any = detector.network
    network = network if detector.hardware.is_cpu else deepcopy(network).cpu()
    steps, samples = partial(_table, network, data), _samples(data, size)
    model = trace(network, lambda images: [steps(images)], samples[0])
    for key, value in _metadata(detector, classes, threshold, size).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    content = model.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad(), network.at_means():
        for sample in samples:
            (got,) = session.run(None, {"images": sample.numpy()})
            if (share := agreement(steps(sample), torch.from_numpy(got))) < _AGREEING:
                raise UsageError(
                    f"The exported model gives only {share:.0%} of the model's boxes to within "
                    f"{_PIXELS} px, so it was not written. Please report this."
                )

    with record.writing(file.name, overwrite) as path:
        path.write_bytes(content)
        about = _for_anylabeling(file, classes, threshold, detector.network.nms_iou)
        path.with_name(beside).write_text(yaml.safe_dump(about, sort_keys=False), "utf-8")
    return file


def agreement(wanted: Tensor, got: Tensor) -> float:
    """Return the share of each output's (1, 4 + K + 1, N) best boxes that the other has too."""
    shares = []
    for first, second in ((wanted[0].T, got[0].T), (got[0].T, wanted[0].T)):
        best = first[first[:, 4:-1].amax(1).argsort(descending=True)[:_COMPARED]]
        # A box's corners may come in any order, so their sorted coordinates are compared.
        own, other = (to_corners(r[:, [0, 1, 2, 3, -1]]).sort(1).values for r in (best, second))
        near = torch.cdist(own.flatten(1), other.flatten(1), p=math.inf) <= _PIXELS
        alike = torch.cdist(best[:, 4:-1], second[:, 4:-1], p=math.inf) <= _SCORE
        shares.append(float((near & alike).any(1).float().mean()))
    return min(shares)


def _table(network: Compilable, data: DataSettings, images: Tensor) -> Tensor:
    """Return the output (1, 4 + K + 1, N) for stored values over 255 (1, bands, S, S)."""
    pixels = 255 * images
    if data.levels:
        low, high = torch.tensor(data.levels).float().T[..., None, None]
        gammas = torch.tensor(data.gammas or (1.0,))[:, None, None]
        pixels = 255 * ((pixels - low) / (high - low)).clamp(0, 1) ** gammas
    scale = Fraction(data.scale).limit_denominator(_SCALE_STEPS)
    boxes, scores = network.candidates(pixels if scale == 1 else _resized(pixels, scale))
    return torch.cat([boxes[:, :4] / float(scale), scores, boxes[:, 4:]], 1).T[None]


def _resized(pixels: Tensor, scale: Fraction) -> Tensor:
    """Return square images resized by `scale`.

    They are padded to a side that scales to whole pixels. At any other, ONNX Runtime and PyTorch
    shrink differently.
    """
    side = pixels.shape[2]
    spare, kept = -side % scale.denominator, round(side * scale)
    padded, size = F.pad(pixels, (0, spare, 0, spare), "replicate"), int((side + spare) * scale)
    resized = F.interpolate(padded, (size, size), mode="bilinear", antialias=scale < 1)
    return resized[..., :kept, :kept]


def _samples(data: DataSettings, size: int) -> list[Tensor]:
    """Return some synthetic scenes as inputs of the file."""
    random, samples = np.random.default_rng(0), []
    low, high = torch.tensor(data.levels or [(0, 255)]).float().T[..., None, None]
    for _ in range(_SAMPLES):
        colours = (
            torch.tensor(np.array(demo_scene(random)[0].resize((size, size)))).movedim(2, 0) / 255
        )
        # Noise keeps even areas from giving ties.
        colours += torch.from_numpy(random.normal(0, 0.01, colours.shape)).float()
        bands = colours[torch.arange(data.channels) % len(COLOURS)].contiguous()
        samples.append((low + bands * (high - low))[None] / 255)
    return samples


def _metadata(
    detector: SceneDetector, classes: Sequence[str], threshold: float, size: int
) -> dict[str, Any]:
    data, predict = detector.settings.data, detector.settings.predict
    about = {
        "model_type": "Detector",
        "det_type": "YOLO_Ultralytics_obb",
        "class_names": dict(enumerate(classes)),
        "bands": data.band_names or COLOURS,
        "tile_size": size,
        "tiles_overlap": min(round(100 * predict.overlap / (size * data.scale)), 50),
        "det_conf": round(threshold, 4),
        "det_iou_thresh": detector.network.nms_iou,
    }
    return about | ({"resolution": round(100 * data.gsd, 3)} if data.gsd else {})


def _for_anylabeling(
    file: Path, classes: Sequence[str], threshold: float, iou: float
) -> dict[str, Any]:
    """Return X-AnyLabeling's description of a model. Its versions name the thresholds two ways."""
    return {
        "type": "yolo11_obb",
        "name": file.stem,
        "display_name": file.stem,
        "model_path": file.name,
        **dict.fromkeys(("conf_threshold", "confidence_threshold"), round(threshold, 4)),
        **dict.fromkeys(("iou_threshold", "nms_threshold"), iou),
        "classes": [*classes],
    }
