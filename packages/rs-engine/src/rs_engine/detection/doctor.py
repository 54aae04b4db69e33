"""Checking that this installation computes correctly on a device, and measuring how fast."""

import math
import platform
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_boxes import Objects, box_iou, box_mask, hull_nms, nms, roi_align, to_corners
from rs_engine.config.settings import Changes, changed
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.settings import RequestedSettings
from rs_engine.detection.training.request import DEFAULT_PRESET
from rs_engine.detection.training.sizing import FITTED_TO_DEVICE, fitted_to_device
from rs_engine.devices import unusable_gpu
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loop import fit
from rs_engine.task import Task
from rs_imagery import Raster, Scene
from rs_imagery.demo.scenes import demo_scene

_LIBRARIES = ("rs-engine", "torch", "torchvision", "timm", "lightning", "rasterio")
_TRAINING_WINDOW, _PREDICTION_WINDOW = 256, 1024
_SIZES = {
    "data.scale": 1.0,
    "data.window": _TRAINING_WINDOW,
    "predict.window": _PREDICTION_WINDOW,
    "predict.overlap": 0,
    "predict.scales": 1,
    "data.dota_enlargement": None,
}
_OPERATOR_LIMIT, _STEP_LIMIT = 1e-3, 0.02


def examine(app: DetectionApp[Any], hardware: Hardware, seconds: float = 5) -> dict[str, Any]:
    """Return what `doctor --json` prints. Training and prediction are each timed for `seconds`.

    It uses the `small` preset with random weights, on synthetic scenes, and downloads nothing.
    """
    versions = {name: version(name) for name in (app.name, *_LIBRARIES)}
    checks = list(_checks(app, hardware))
    healthy = all(check["passed"] for check in checks)
    try:
        speed = _speeds(app, hardware, seconds) if healthy else None
    except UsageError as error:  # Its remedy is a setting, and this command has none.
        cause = str(error).split(". ")[0]
        raise UsageError(f"The checks passed, but the timing failed. {cause}.") from None
    return {
        "versions": {"python": platform.python_version(), **versions, "cuda": torch.version.cuda},
        "device": str(hardware.device),
        "precision": str(hardware.precision),
        "hardware": str(hardware),
        "unusable_gpu": unusable_gpu(),
        "checks": checks,
        "passed": healthy,
        "speed": speed,
    }


def _checks(app: DetectionApp[Any], hardware: Hardware) -> Iterator[dict[str, Any]]:
    """Yield, for each operator and for a training step, how far the device is from the CPU."""
    cpu, exact = (Hardware.choose(device, "float32") for device in ("cpu", hardware.device))
    works: dict[str, Callable[[Hardware], Tensor]] = {
        **_operators(),
        "a step's losses": lambda on: _step(app, on)[0],
        "a step's gradient": lambda on: _step(app, on)[1],
    }
    for name, work in works.items():
        limit = _STEP_LIMIT if "step" in name else _OPERATOR_LIMIT
        expected = work(cpu).float()
        try:
            error = float((work(exact).cpu().float() - expected).norm() / expected.norm())
        except (RuntimeError, TypeError) as fault:  # A device can lack an operator or a type.
            yield {"name": name, "passed": False, "error": str(fault).partition("\n")[0]}
        else:
            difference = error if math.isfinite(error) else None
            yield {"name": name, "passed": error <= limit, "difference": difference}


def _operators() -> dict[str, Callable[[Hardware], Tensor]]:
    random = torch.Generator().manual_seed(0)
    boxes = torch.rand(600, 5, generator=random) * torch.tensor([256, 256, 40, 20, 3]) + 4
    scores, groups = torch.rand(600, generator=random), torch.arange(600) % 2
    level = torch.randn(1, 8, 64, 64, generator=random)

    def survivors(suppress: Callable[..., Tensor], on: Hardware) -> Tensor:
        kept = suppress(boxes.to(on.device), scores.to(on.device), 0.3, groups.to(on.device))
        return torch.zeros(len(boxes)).index_fill(0, kept.cpu(), 1)

    def pooling(on: Hardware) -> Tensor:
        features = level.detach().to(on.device).requires_grad_()
        pooled = roi_align([features], [boxes.to(on.device)], [4])
        (gradient,) = torch.autograd.grad(pooled.square().sum(), features)
        return torch.cat([pooled.detach().flatten(), gradient.flatten()])

    return {
        "rotated IoU": lambda on: box_iou(*boxes.to(on.device).chunk(2)),
        "rotated NMS": lambda on: survivors(nms, on),
        "upright NMS": lambda on: survivors(hull_nms, on),
        "RoIAlign and its gradient": pooling,
        "foreground masks": lambda on: box_mask(boxes[:30].to(on.device), 64, 64, 4),
    }


def _step(app: DetectionApp[Any], hardware: Hardware) -> tuple[Tensor, Tensor]:
    """Return the losses and the gradient for two windows."""
    # Devices draw different random numbers, so the compared step trains on every candidate.
    preset = app.presets[DEFAULT_PRESET]
    preset = preset.with_model(preset.model.without_random_samples())
    _, task = demo_task(app, hardware, {"data.window": 128}, preset)
    task.model.eval()
    with hardware.autocast():
        losses = torch.stack(list(task.losses([task.samples[n] for n in range(2)], 0).values()))
        losses.sum().backward()
    gradients = [p.grad.flatten() for p in task.model.parameters() if p.grad is not None]
    return losses.detach(), torch.cat(gradients)


def _speeds(app: DetectionApp[Any], hardware: Hardware, seconds: float) -> dict[str, Any]:
    """Return how many windows a second are trained on and predicted, and in which batches."""
    model, task = demo_task(app, hardware, {}, app.presets[DEFAULT_PRESET])
    fitted = fitted_to_device(task, model.settings.train, hardware, FITTED_TO_DEVICE)
    settings = changed(model.settings, fitted)
    # The first run pays for loading the device's kernels.
    fit(task, changed(settings, {"train.steps": 2}).train, hardware)
    timed = changed(settings, {"train.minutes": seconds / 60}).train
    ends = fit(task, timed, hardware).clock["seconds"]
    step_seconds = float(np.median(np.diff([0, *ends])))

    scene = Raster.of(demo_scene(np.random.default_rng(0))[0])
    picture = scene.square(0, 0, _PREDICTION_WINDOW, _PREDICTION_WINDOW)
    batch = max(hardware.batch_pixels // _PREDICTION_WINDOW**2, 1)
    rasters = [Raster.of(picture)] * (batch if hardware.is_cpu else 4 * batch)
    model.detector.detect_each(rasters[:batch])
    started, windows = time.perf_counter(), 0
    while not windows or time.perf_counter() - started < seconds:
        windows += len(model.detector.detect_each(rasters))
    figures = {
        "training": (_TRAINING_WINDOW, timed.batch, timed.batch / step_seconds),
        "prediction": (_PREDICTION_WINDOW, batch, windows / (time.perf_counter() - started)),
    }
    names = "window", "batch", "windows_per_second"
    return {work: dict(zip(names, row, strict=True)) for work, row in figures.items()}


def demo_task(
    app: DetectionApp[Any], hardware: Hardware, changes: Changes, preset: RequestedSettings[Any]
) -> tuple[DetectionModel, Task]:
    """Return an untrained model of a preset with `changes`, and its task on a synthetic scene."""
    oriented = preset.with_model(preset.model.with_boxes("oriented"))
    settings = app.resolved(oriented, _SIZES | dict(changes))
    picture, labelled = demo_scene(np.random.default_rng(0))
    classes = tuple(sorted({name for name, _ in labelled}))
    labels = torch.tensor([classes.index(name) for name, _ in labelled])
    objects = Objects.from_polygons(to_corners(torch.tensor([box for _, box in labelled])), labels)
    scenes = [(Scene("demo", None, objects), Raster.of(picture))]
    model = app.create(settings, classes, hardware, fetch_weights=False)
    return model, app.task(model, scenes, scenes, "")
