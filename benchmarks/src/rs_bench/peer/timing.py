"""`timing.py INPUTS DEVICE` is mmrotate 1.x's side of `rs-bench speed`.

It builds the detector that INPUTS describes, and saves its checkpoint. Then each line of standard
input names a piece of work. It prints the seconds that this took, and saves the result by INPUTS.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmcv.ops import box_iou_rotated, nms_rotated
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.optim import build_optim_wrapper
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from mmrotate.structures import RotatedBoxes
from mmrotate.utils import register_all_modules
from torch import Tensor


def works(inputs: dict[str, Any]) -> dict[str, Callable[[], Tensor]]:
    """Build and save the detector, and return each piece of work by its name."""
    register_all_modules()
    config = Config.fromfile(inputs["config"])
    config.merge_from_dict(inputs["changes"])
    torch.manual_seed(0)
    model = MODELS.build(config.model)
    if inputs["weights"]:
        model.load_state_dict(inputs["weights"])
    else:
        model.init_weights()
        # Unless background scores highest, every proposal is an object of every class.
        torch.nn.init.constant_(model.roi_head.bbox_head.fc_cls.bias[-1:], 8)
    content = {"meta": {"cfg": config.pretty_text}, "state_dict": model.state_dict()}
    torch.save(content, inputs["checkpoint"])
    model.to(inputs["device"])
    config.optim_wrapper.optimizer.lr = 0  # Every round then starts from the same weights.
    optimiser = build_optim_wrapper(model, config.optim_wrapper)

    def batch() -> dict[str, Any]:
        size = tuple(inputs["image"].shape[1:])
        about = {"img_shape": size, "ori_shape": size, "scale_factor": (1, 1)}
        truth = InstanceData(bboxes=RotatedBoxes(inputs["truth"]), labels=inputs["labels"])
        sample = DetDataSample(metainfo=about, gt_instances=truth)
        return {"inputs": [inputs["image"].flip(0)], "data_samples": [sample]}  # BGR

    @torch.no_grad()
    def predict() -> Tensor:
        found = model.eval().test_step(batch())[0].pred_instances
        return torch.column_stack([found.bboxes, found.scores, found.labels])

    def roi_align() -> Tensor:
        levels = [inputs[f"level{n}"].detach().requires_grad_() for n in (4, 8, 16, 32)]
        rois = torch.nn.functional.pad(inputs["boxes"][:2000], (1, 0))
        pooled = model.roi_head.bbox_roi_extractor(levels, rois)
        return torch.autograd.grad(pooled, levels, inputs["gradient"])[0]

    boxes, scores = inputs["boxes"], inputs["scores"]
    return {
        "iou": lambda: box_iou_rotated(boxes[:2000], boxes[2000:4000]),
        "nms-0.1": lambda: nms_rotated(boxes, scores, 0.1)[1],
        "nms-0.5": lambda: nms_rotated(boxes, scores, 0.5)[1],
        "roi-align": roi_align,
        "predict": predict,
        "train": lambda: model.train().train_step(batch(), optimiser)["loss"],
    }


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    path = Path(sys.argv[1])
    if sys.argv[2] == "cuda" and not torch.cuda.is_available():
        sys.exit("This environment has no CUDA. Give a --peer that has, or --device cpu.")
    inputs = torch.load(path, weights_only=True)
    offered = works(inputs)
    print("seconds", 0, file=answers, flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        result = offered[line.strip()]()
        torch.get_device_module(inputs["device"]).synchronize()
        seconds = time.perf_counter() - started
        torch.save(result.detach().cpu(), path.with_name("result.pt"))
        print("seconds", seconds, file=answers, flush=True)
