"""Training briefly with mmrotate's training tool, on tiles that we cut for it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from rs_bench.peer import SCRIPTS, Peer
from rs_boxes import to_corners
from rs_imagery import Augmentation, GridWindows, RandomWindows, RasterStore, Scene

TILE = 256


def write_tiles(
    scenes: Sequence[Scene], folder: Path, count: int, size: int = TILE, augment: bool = False
) -> list[Path]:
    """Write up to `count` tiles with objects in DOTA's format, and return the images' paths.

    Class n is called `cn`. Do not compare detections on augmented tiles: they may reach past their
    image, where boxes have exactly equal scores.
    """
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    with RasterStore() as store:
        opened = [(scene.open(store), scene.objects) for scene in scenes]
        kind, turned = (RandomWindows, 0.75) if augment else (GridWindows, 0)
        windows = kind(opened, size, 0, 1, Augmentation(rotation=turned))
        tiles = (windows[index] for index in range(100 * count))
        filled = ((pixels, seen[~seen.ignore]) for pixels, seen in tiles if not seen.ignore.all())
        for n, (pixels, objects) in zip(range(count), filled, strict=False):
            Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / f"images/{n}.png")
            rows = zip(to_corners(objects.boxes).flatten(1).tolist(), objects.labels, strict=True)
            lines = [f"{' '.join(map(str, corners))} c{label} 0\n" for corners, label in rows]
            (folder / f"labels/{n}.txt").write_text("".join(lines))
    return sorted((folder / "images").iterdir())


def train_in_mmrotate(
    peer: Peer, base: Path, changes: dict[str, Any], tiles: Path, classes: int, steps: int
) -> Path:
    """Train the config `base` on the folder `tiles`, with `changes` by dotted name.

    Return the folder that holds the checkpoint `iter_N.pth` and the whole config, `run.py`.
    """
    folder, names = tiles.parent, tuple(f"c{n}" for n in range(classes))
    recipe = (_old_recipe if peer.is_old else _recipe)(tiles.absolute(), names, steps)
    config = {"_base_": [str(base)], "work_dir": str(folder / "work"), **recipe}
    (folder / "run.py").write_text("".join(f"{key} = {value!r}\n" for key, value in config.items()))
    command: list[str | Path] = [peer.package / ".mim/tools/train.py", folder / "run.py"]
    if peer.is_old:
        command = [SCRIPTS / "without_cuda.py", *command, "--no-validate", "--seed=0"]
    options = (f"{name}={value}" for name, value in changes.items())
    peer.run(folder / "train.log", *command, "--cfg-options", *options)
    return folder / "work"


_OPTIMISER = {"_delete_": True, "type": "AdamW", "lr": 1e-4, "weight_decay": 0}


def _recipe(tiles: Path, classes: tuple[str, ...], steps: int) -> dict[str, Any]:
    """Return the config of a short training in mmrotate 1.x."""
    dataset = {
        "data_root": str(tiles),
        "ann_file": "labels",
        "data_prefix": {"img_path": "images"},
        "metainfo": {"classes": classes},
    }
    return {
        "train_dataloader": {"num_workers": 0, "persistent_workers": False, "dataset": dataset},
        "train_cfg": {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": steps},
        "default_hooks": {"checkpoint": {"by_epoch": False, "interval": steps}},
        "log_processor": {"by_epoch": False},
        "optim_wrapper": {"optimizer": _OPTIMISER},
        "param_scheduler": [{"type": "CosineAnnealingLR", "by_epoch": False, "T_max": steps}],
        "randomness": {"seed": 0},
        **dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"]),
    }


def _old_recipe(tiles: Path, classes: tuple[str, ...], steps: int) -> dict[str, Any]:
    """Return the config of a short training in mmrotate 0.3."""
    dataset = {"ann_file": f"{tiles}/labels", "img_prefix": f"{tiles}/images", "classes": classes}
    decay = {"policy": "CosineAnnealing", "min_lr": 0, "by_epoch": False}
    return {
        "data": {"workers_per_gpu": 0, "train": dataset},
        "runner": {"_delete_": True, "type": "IterBasedRunner", "max_iters": steps},
        "checkpoint_config": {"by_epoch": False, "interval": steps},
        "optimizer": _OPTIMISER,
        "lr_config": {"_delete_": True, **decay},
    }
