"""Translating the `model` section of an mmrotate config into our detector's settings.

Every key that affects a prediction is either translated or checked. An unknown key is refused,
since ignoring it could give a detector that loads but computes something else.
"""

from dataclasses import fields
from typing import Any

from rs_detectors.mmrotate.checkpoint import CheckpointError
from rs_detectors.mmrotate.config import Config, section
from rs_detectors.settings import (
    BackboneSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    RPNSettings,
)

RESNET_DEPTHS = (18, 34, 50, 101, 152)
_POOL, _HEAD = "roi_head.bbox_roi_extractor", "roi_head.bbox_head"
_ANCHORS = "rpn_head.anchor_generator"
_UNSET = None

# For each key, the values with which we compute the same as mmrotate. `_UNSET` means that the key
# may be left out, because mmrotate's default is such a value.
_ACCEPTED: dict[str, tuple[Any, ...]] = {
    "rpn_head.type": ("OrientedRPNHead",),
    "type": ("OrientedRCNN", "FasterRCNN"),
    "data_preprocessor.pad_size_divisor": (32, _UNSET),
    "data_preprocessor.pad_value": (0, _UNSET),
    "backbone.type": ("ResNet",),
    "backbone.depth": RESNET_DEPTHS,
    "backbone.style": ("pytorch", _UNSET),
    "backbone.num_stages": (4, _UNSET),
    "backbone.out_indices": ((0, 1, 2, 3), _UNSET),
    "backbone.norm_cfg.type": ("BN", "SyncBN", _UNSET),
    "neck.type": ("FPN", "FGAAFPN"),
    "neck.num_outs": (5,),
    "neck.start_level": (0, _UNSET),
    "neck.add_extra_convs": (False, _UNSET),
    "rpn_head.loss_cls.use_sigmoid": (True, _UNSET),
    f"{_ANCHORS}.type": ("AnchorGenerator",),
    f"{_ANCHORS}.strides": ((4, 8, 16, 32, 64),),
    "rpn_head.bbox_coder.type": ("MidpointOffsetCoder",),
    "rpn_head.bbox_coder.target_means": ((0,) * 6, _UNSET),
    "rpn_head.bbox_coder.target_stds": ((1, 1, 1, 1, 0.5, 0.5),),
    "roi_head.type": ("OrientedStandardRoIHead", "StandardRoIHead"),
    f"{_POOL}.type": ("RotatedSingleRoIExtractor",),
    f"{_POOL}.featmap_strides": ((4, 8, 16, 32),),
    f"{_POOL}.roi_layer.type": ("RoIAlignRotated",),
    f"{_POOL}.roi_layer.clockwise": (True,),
    f"{_POOL}.roi_layer.aligned": (True, _UNSET),
    f"{_POOL}.roi_layer.sample_num": (2,),
    f"{_HEAD}.type": ("RotatedShared2FCBBoxHead", "Shared2FCBBoxHead"),
    f"{_HEAD}.reg_class_agnostic": (True,),
    f"{_HEAD}.cls_predictor_cfg.type": ("Linear", _UNSET),
    f"{_HEAD}.reg_predictor_cfg.type": ("Linear", _UNSET),
    f"{_HEAD}.loss_cls.type": ("CrossEntropyLoss", _UNSET),
    f"{_HEAD}.loss_cls.use_sigmoid": (False, _UNSET),
    f"{_HEAD}.bbox_coder.type": ("DeltaXYWHAOBBoxCoder", "DeltaXYWHTRBBoxCoder"),
    f"{_HEAD}.bbox_coder.norm_factor": (_UNSET,),
    f"{_HEAD}.bbox_coder.edge_swap": (True,),
    f"{_HEAD}.bbox_coder.proj_xy": (True,),
    f"{_HEAD}.bbox_coder.target_means": ((0,) * 5, _UNSET),
    f"{_HEAD}.bbox_coder.target_stds": ((0.1, 0.1, 0.2, 0.2, 0.1),),
    "test_cfg.rpn.min_bbox_size": (0, _UNSET),
    "test_cfg.rpn.nms.type": ("nms", _UNSET),
    "test_cfg.rcnn.nms.type": ("nms_rotated", _UNSET),
}
_SYNONYMS = {
    "angle_range": "angle_version",
    "iou_thr": "iou_threshold",
    "output_size": "out_size",
    "sampling_ratio": "sample_num",
}
# These keys affect only training, or repeat what the weights' shapes say.
_IMMATERIAL = {
    *("train_cfg", "init_cfg", "pretrained", "loss_cls", "loss_bbox", "with_cp", "_scope_"),
    *("zero_init_residual", "requires_grad", "reg_decoded_bbox", "data_preprocessor"),
    *("in_channels", "out_channels", "roi_feat_size", "num_classes"),
    *("use_box_type", "predict_box_type", "version", "nms_pre", "min_bbox_size"),
}


def detector_settings(config: Config) -> DetectorSettings:
    """Return the settings of the detector that an mmrotate config describes.

    Raises `CheckpointError`, with the name of the key, for anything that we would compute
    differently.
    """
    model = _Model(config)
    for key, accepted in _ACCEPTED.items():
        model.require(key, *accepted)
    for coder in ("rpn_head", _HEAD):
        model.require(f"{coder}.bbox_coder.angle_version", "le90")
    scales = model.numbers(f"{_ANCHORS}.scales")
    model.require(f"{_ANCHORS}.scales", scales[:1])
    proposals = model.take("test_cfg.rpn.max_per_img", int)
    settings = DetectorSettings(
        BackboneSettings(
            f"resnet{model.take('backbone.depth', int)}.tv_in1k",
            frozen_stages=max(model.take("backbone.frozen_stages", int, 0), 0),
            frozen_statistics=model.take("backbone.norm_eval", bool, True),
        ),
        _neck(model),
        RPNSettings(
            hidden_channels=model.take("rpn_head.feat_channels", int, 256),
            anchor_scale=scales[0],
            anchor_ratios=model.numbers(f"{_ANCHORS}.ratios"),
            nms_iou=model.take("test_cfg.rpn.nms.iou_threshold", float),
            level_proposals=model.take("test_cfg.rpn.nms_pre", int),
            proposals=proposals,
            max_proposals=proposals,
        ),
        HeadSettings(
            pooled_size=model.take(f"{_POOL}.roi_layer.out_size", int),
            finest_size=model.take(f"{_POOL}.finest_scale", float, 56),
            width=model.take(f"{_HEAD}.fc_out_channels", int, 1024),
        ),
        OutputSettings(
            min_score=model.take("test_cfg.rcnn.score_thr", float),
            nms_iou=model.take("test_cfg.rcnn.nms.iou_threshold", float),
            max_detections=model.take("test_cfg.rcnn.max_per_img", int),
        ),
    )
    model.refuse_the_rest()
    return settings


def _neck(model: "_Model") -> NeckSettings:
    """Return the settings of the config's neck. A plain FPN is FGAA-FPN without its modules."""
    channels = model.take("neck.out_channels", int)
    if model.take("neck.type", str) == "FPN":
        return NeckSettings(channels, fgfm_strides=(), aamha_strides=())
    given = [field.name for field in fields(NeckSettings) if f"neck.{field.name}" in model.values]
    options = {name: model.take(f"neck.{name}", object) for name in given}
    return NeckSettings(**options | {"channels": channels})


class _Model:
    """The config's `model` section, with a record of the keys that have been read."""

    def __init__(self, config: Config) -> None:
        self.values: Config = {}
        self.seen: set[str] = set()
        for key, value in section(config, "model").items():
            path = key.split(".")
            # Building a detector copies its `test_cfg` into its heads' configs.
            if value is not None and "test_cfg" not in path[1:]:
                self.values[".".join(_SYNONYMS.get(step, step) for step in path)] = value

    def require(self, key: str, *accepted: Any) -> None:
        """Raise `CheckpointError` unless the key has one of the `accepted` values."""
        self.seen.add(key)
        if self.values.get(key) not in accepted:
            choices = " or ".join(repr(value) for value in accepted if value is not _UNSET)
            raise self._refusal(key, f"it must be {choices or 'left out'}")

    def take(self, key: str, kind: type, default: Any = None) -> Any:
        """Return the key's value or else `default`, which must be of the type `kind`."""
        self.seen.add(key)
        value = self.values.get(key, default)
        if not isinstance(value, int | float if kind is float else kind):
            raise self._refusal(key, f"it must be of the type {kind.__name__}")
        return value

    def numbers(self, key: str) -> tuple[float, ...]:
        """Return the key's value, which must be a list of positive numbers."""
        values = self.take(key, tuple)
        if not values or not all(isinstance(n, int | float) and n > 0 for n in values):
            raise self._refusal(key, "it must be a list of numbers above 0")
        return values

    def refuse_the_rest(self) -> None:
        """Raise `CheckpointError` if a key that could affect predictions has not been read."""
        for key in self.values:
            if key not in self.seen and _IMMATERIAL.isdisjoint(key.split(".")):
                raise self._refusal(key, "there is no such option here")

    def _refusal(self, key: str, reason: str) -> CheckpointError:
        found = f"is {self.values[key]!r:.80}" if key in self.values else "is not set"
        return CheckpointError(
            f"In its config, model.{key} {found}, but {reason}. Only Oriented R-CNN with a "
            "ResNet and le90 angles can be imported. See docs/how-to/mmrotate.md."
        )
