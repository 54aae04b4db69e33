"""`doctor`: whether this installation computes correctly on a device, and how fast."""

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
from rs_engine.cli.printing import print_lines, print_table
from rs_engine.config.settings import Changes, changed
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.training.batch_size import FITTED_TO_DEVICE, fitted_to_device
from rs_engine.detection.training.task import DetectionTask
from rs_engine.devices import unusable_gpu
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loop import fit
from rs_imagery import Raster, Scene
from rs_imagery.demo.scenes import demo_scene

_LIBRARIES = ("rs-engine", "torch", "torchvision", "timm", "lightning", "rasterio")
_TRAINING_WINDOW, _PREDICTION_WINDOW = 256, 1024
_SIZES = {
    "data.scale": 1.0,
    "data.window": _TRAINING_WINDOW,
    "predict.window": _PREDICTION_WINDOW,
    "predict.overlap": 0,
    "model.boxes": "oriented",
}
# Devices draw different random numbers, so the compared step trains on every candidate.
_NO_CHANCE = {"model.rpn.samples": 100_000, "model.head.samples": 100_000}
_NO_CHANCE |= {"model.head.truth_copies": 0, "data.window": 128}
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
        raise UsageError(
            f"The checks passed, but not the timing. {str(error).split('. ')[0]}."
        ) from None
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


def print_findings(findings: dict[str, Any]) -> None:
    print_lines(", ".join(f"{name} {own}" for name, own in findings["versions"].items() if own))
    print_lines(f"Device: {findings['device']}, {findings['hardware']}.")
    if findings["unusable_gpu"]:
        print_lines(findings["unusable_gpu"])
    rows = [
        [check["name"], _outcome(check), "passed" if check["passed"] else "FAILED"]
        for check in findings["checks"]
    ]
    print_table([["against the CPU, in float32", "relative difference", ""], *rows])
    if not findings["passed"]:
        print_lines("This device does not compute correctly. Use --device cpu, or another PyTorch.")
    for work, own in (findings["speed"] or {}).items():
        print_lines(
            f"{work.capitalize()}: {own['windows_per_second']:,.1f} windows of {own['window']:,} "
            f"px a second, in batches of {own['batch']}."
        )


def _outcome(check: dict[str, Any]) -> str:
    difference = check.get("difference")
    return check.get("error", "not finite") if difference is None else f"{difference:.0e}"


def _checks(app: DetectionApp[Any], hardware: Hardware) -> Iterator[dict[str, Any]]:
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
            yield {
                "name": name,
                "passed": error <= limit,
                "difference": error if math.isfinite(error) else None,
            }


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
    """The losses and the gradient for two windows."""
    task = demo_task(app, hardware, _NO_CHANCE)
    task.model.eval()
    with hardware.autocast():
        losses = torch.stack(list(task.losses([task.samples[n] for n in range(2)], 0).values()))
        losses.sum().backward()
    gradients = [p.grad.flatten() for p in task.model.parameters() if p.grad is not None]
    return losses.detach(), torch.cat(gradients)


def _speeds(app: DetectionApp[Any], hardware: Hardware, seconds: float) -> dict[str, Any]:
    task = demo_task(app, hardware, {})
    settings = changed(task.detector.settings, fitted_to_device(task, FITTED_TO_DEVICE), "doctor")
    # The first run pays for loading the device's kernels.
    fit(task, changed(settings, {"train.steps": 2}, "doctor").train, hardware)
    timed = changed(settings, {"train.minutes": seconds / 60}, "doctor").train
    ends = fit(task, timed, hardware).clock["seconds"]
    step_seconds = float(np.median(np.diff([0, *ends])))

    picture = task.val[0][1].square(0, 0, _PREDICTION_WINDOW, _PREDICTION_WINDOW)
    batch = max(hardware.batch_pixels // _PREDICTION_WINDOW**2, 1)
    rasters = [Raster.of(picture)] * (batch if hardware.is_cpu else 4 * batch)
    task.detector.detect_each(rasters[:batch])
    started, windows = time.perf_counter(), 0
    while not windows or time.perf_counter() - started < seconds:
        windows += len(task.detector.detect_each(rasters))
    figures = {
        "training": (_TRAINING_WINDOW, timed.batch, timed.batch / step_seconds),
        "prediction": (_PREDICTION_WINDOW, batch, windows / (time.perf_counter() - started)),
    }
    names = "window", "batch", "windows_per_second"
    return {work: dict(zip(names, own, strict=True)) for work, own in figures.items()}


def demo_task(
    app: DetectionApp[Any], hardware: Hardware, changes: Changes, preset: str = "small"
) -> DetectionTask:
    """Return an untrained detector's task on one synthetic scene, with these settings changed."""
    settings = changed(app.presets[preset], _SIZES | dict(changes), "doctor")
    picture, labelled = demo_scene(np.random.default_rng(0))
    classes = tuple(sorted({name for name, _ in labelled}))
    labels = torch.tensor([classes.index(name) for name, _ in labelled])
    objects = Objects.from_polygons(to_corners(torch.tensor([box for _, box in labelled])), labels)
    scenes = [(Scene("demo", None, objects), Raster.of(picture))]
    return app.task(app.create(settings, classes, hardware, fetch_weights=False), scenes, scenes)
