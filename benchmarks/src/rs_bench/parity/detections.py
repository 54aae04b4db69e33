"""`rs-bench parity`: whether a detector that mmrotate trained finds the same objects here."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

import fgaa
from rs_backbones import TimmPyramid
from rs_bench.parity.agreement import CORNERS_WITHIN, SCORE_WITHIN, agreement, as_detections
from rs_bench.parity.training import TILE, train_in_mmrotate, write_tiles
from rs_bench.peer import SCRIPTS, Peer
from rs_bench.report import Report, data_name, escaped, table
from rs_boxes import Detections
from rs_detectors.mmrotate.translation import RESNET_DEPTHS
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import write_demo_dataset
from rs_imagery.words import counted

_LEAST_DETECTIONS, _LEAST_SHARE = 200, 0.99
_TEST_TILES, _TEST_SIZE = 12, 500  # Both sides have to pad this size.


def detect_in_mmrotate(
    peer: Peer, work: Path, checkpoint: Path, images: Sequence[Path]
) -> list[Detections]:
    """Return mmrotate's detections in each image. `work` is from `train_in_mmrotate`."""
    found = work / "found.json"
    peer.run(work / "log", SCRIPTS / "detect.py", work / "run.py", checkpoint, found, *images)
    return [as_detections(rows) for rows in json.loads(found.read_bytes())]


def report(
    data: Path | None, labels: Mapping[str, Any], peer_path: Path, depth: int, steps: int, out: Path
) -> Report:
    """Train in mmrotate, import the model, and return how far both sides' detections agree.

    The checkpoint is left in `out`. `labels` are the options of `open_dataset`, `peer_path` is
    mmrotate's environment, and `depth` is the ResNet's.
    """
    peer = Peer.at(peer_path)
    if depth not in RESNET_DEPTHS:
        raise UsageError(f"There is no ResNet of depth {depth}. Choose from {RESNET_DEPTHS}.")
    checkpoint = out / f"mmrotate-{peer.version}-r{depth}-{steps}-steps.pth"
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        if data is None:
            write_demo_dataset(scratch / "demo")
        dataset = fgaa.open_dataset(data or scratch / "demo", **labels).renamed({}).for_training()
        write_tiles(dataset.splits["train"], scratch / "train", min(2 * steps, 2000), augment=True)
        images = write_tiles(dataset.splits["val"], scratch / "val", _TEST_TILES, _TEST_SIZE)

        log.info(f"Training for {counted(steps, 'step')} in mmrotate {peer.version}.")
        classes = len(dataset.classes)
        changes = _changes(peer, depth, classes, scratch)
        work = train_in_mmrotate(
            peer, peer.oriented_rcnn, changes, scratch / "train", classes, steps
        )
        checkpoint.write_bytes((work / f"iter_{steps}.pth").read_bytes())
        theirs = detect_in_mmrotate(peer, work, checkpoint, images)

        fgaa.import_checkpoint(checkpoint, scratch / "model")
        model = fgaa.load(scratch / "model", "cpu", "float32")
        result = agreement(theirs, [model.predict(image, threshold=0) for image in images])

    failures = []
    if result.theirs < _LEAST_DETECTIONS:
        failures.append(f"mmrotate found too few objects ({result.theirs}). Try other --steps.")
    if result.share < _LEAST_SHARE:
        failures.append(f"Only {result.share:.1%} of the detections match.")
    source = data_name(data)
    blocks = [
        f"# Agreement with mmrotate {escaped(peer.version)}",
        f"Oriented R-CNN with ResNet-{depth} was trained in mmrotate for {counted(steps, 'step')} "
        f"on {escaped(source)}, and was then imported. Both sides ran in float32 on "
        f"{counted(len(images), 'validation tile')}. Two detections match if they have the same "
        f"class, corners within {CORNERS_WITHIN} px, and scores within {SCORE_WITHIN}.",
        table(
            ["mmrotate's", "Ours", "Matches", "Share"], [[*map(str, result), f"{result.share:.2%}"]]
        ),
    ]
    results = {"mmrotate": peer.version, "data": source, "depth": depth, "steps": steps}
    results |= result._asdict() | {"share": result.share, "checkpoint": checkpoint.name}
    return Report("parity", results, blocks, failures)


def _changes(peer: Peer, depth: int, classes: int, scratch: Path) -> dict[str, Any]:
    """Return the changes that fit mmrotate's config to our tiles, and save the first weights."""
    backbone = TimmPyramid(f"resnet{depth}.tv_in1k")
    torch.save(dict(backbone.body.state_dict()), scratch / "backbone.pth")
    resize = (
        "data.{}.pipeline.{}.img_scale"
        if peer.is_old
        else "{}_dataloader.dataset.pipeline.{}.scale"
    )
    return {
        "model.backbone.depth": depth,
        "model.backbone.init_cfg.checkpoint": scratch / "backbone.pth",
        "model.neck.in_channels": list(backbone.channels),
        "model.roi_head.bbox_head.num_classes": classes,
        # mmrotate's RoIAlign and NMS are slow on a CPU, and these tiles are small.
        "model.train_cfg.rpn_proposal.nms_pre": 200,
        "model.train_cfg.rpn_proposal.max_per_img": 200,
        "model.train_cfg.rcnn.sampler.num": 64,
        resize.format("train", 2 if peer.is_old else 3): (TILE, TILE),
        resize.format("test", 1): (_TEST_SIZE, _TEST_SIZE),
    }
