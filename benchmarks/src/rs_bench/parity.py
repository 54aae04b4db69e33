"""`rs-bench parity`: does a detector that mmrotate trained find the same objects here?"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

import fgaa
from rs_backbones import TimmPyramid
from rs_bench.peer import SCRIPTS, Peer
from rs_bench.peer_training import TILE, train_in_mmrotate, write_tiles
from rs_bench.report import Report, escaped, table
from rs_boxes import Detections, to_corners
from rs_detectors.mmrotate.translation import RESNET_DEPTHS
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import write_demo_dataset

CORNERS_WITHIN, SCORE_WITHIN = 0.05, 1e-3
_LEAST_DETECTIONS, _LEAST_SHARE = 200, 0.99
_TEST_TILES, _TEST_SIZE = 12, 500  # a size that both sides have to pad


class Agreement(NamedTuple):
    theirs: int
    ours: int
    matched: int

    @property
    def share(self) -> float:
        return self.matched / max(self.theirs, self.ours, 1)


def agreement(theirs: Sequence[Detections], ours: Sequence[Detections]) -> Agreement:
    """How many detections have a twin of the same class, corners and score, image by image."""
    matched = 0
    for a, b in zip(theirs, ours, strict=True):
        corners = to_corners(a.boxes).double()[:, None], to_corners(b.boxes).double()
        gaps = [(corners[0] - corners[1].roll(n, 1)).norm(dim=3).amax(2) for n in range(4)]
        twins = (torch.stack(gaps).amin(0) <= CORNERS_WITHIN) & (a.labels[:, None] == b.labels)
        twins &= (a.scores[:, None] - b.scores).abs() <= SCORE_WITHIN
        matched += min(int(twins.any(0).sum()), int(twins.any(1).sum()))
    return Agreement(sum(map(len, theirs)), sum(map(len, ours)), matched)


def as_detections(rows: Any) -> Detections:
    """From rows of a box, a score and a class."""
    values = torch.as_tensor(rows, dtype=torch.float32).view(-1, 7)
    return Detections(values[:, :5], values[:, 5], values[:, 6].long())


def detect_in_mmrotate(
    peer: Peer, work: Path, checkpoint: Path, images: Sequence[Path]
) -> list[Detections]:
    """`work` is the folder that `train_in_mmrotate` returned."""
    found = work / "found.json"
    peer.run(work / "log", SCRIPTS / "detect.py", work / "run.py", checkpoint, found, *images)
    return [as_detections(rows) for rows in json.loads(found.read_bytes())]


def report(
    data: Path | None,
    labels: Mapping[str, Any],
    environment: Path,
    depth: int,
    steps: int,
    out: Path,
) -> Report:
    """Leaves mmrotate's checkpoint in `out`."""
    peer = Peer.at(environment)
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

        log.info(f"Training for {steps} steps in mmrotate {peer.version}.")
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
        failures.append(f"Only {result.theirs} detections were compared. Try other --steps.")
    if result.share < _LEAST_SHARE:
        failures.append(f"Only {result.share:.1%} of the detections match.")
    source = data.resolve().name if data else "the synthetic demo scenes"
    blocks = [
        f"# Agreement with mmrotate {escaped(peer.version)}",
        f"Oriented R-CNN on ResNet-{depth}, trained there for {steps} steps on {escaped(source)}, "
        f"then imported. Both ran in float32 on {len(images)} validation tiles. Twins share a "
        f"class, their corners to {CORNERS_WITHIN} px and their score to {SCORE_WITHIN}.",
        table(
            ["mmrotate's", "Ours", "Twins", "Share"], [[*map(str, result), f"{result.share:.2%}"]]
        ),
    ]
    results = {"mmrotate": peer.version, "data": source, "depth": depth, "steps": steps}
    results |= result._asdict() | {"share": result.share, "checkpoint": checkpoint.name}
    return Report("parity", results, blocks, failures)


def _changes(peer: Peer, depth: int, classes: int, scratch: Path) -> dict[str, Any]:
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
