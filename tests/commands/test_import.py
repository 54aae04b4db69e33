"""`fgaa import`, on files laid out as mmrotate's are. `rs-bench parity` uses mmrotate itself."""

import copy
import json
import sys
import types
from functools import reduce

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
import yaml
from torch.testing import assert_close

import fgaa as package
from rs_boxes import roi_align
from rs_detectors.mmrotate import CheckpointError, import_checkpoint
from rs_imagery import write_demo_dataset

CLASSES, WIDTH = ("ship", "plane"), 32
NORMAL = {"mean": [120.0, 110.0, 100.0], "std": [58.0, 57.0, 56.0]}
HEAD = "model.roi_head.bbox_head"


def config_of(line):
    old = line == "0.3"
    scope, angle = ("", "angle_range") if old else ("mmdet.", "angle_version")
    model = {
        "type": "OrientedRCNN" if old else "mmdet.FasterRCNN",
        "backbone": {"type": f"{scope}ResNet", "depth": 18, "frozen_stages": 1},
        "neck": {"type": f"{scope}FPN", "out_channels": WIDTH, "num_outs": 5},
        "rpn_head": {
            "type": "OrientedRPNHead",
            "feat_channels": WIDTH,
            "anchor_generator": {
                "type": f"{scope}AnchorGenerator",
                "scales": [4],
                "ratios": [0.5, 1.0, 2.0],
                "strides": [4, 8, 16, 32, 64],
            },
            "bbox_coder": {
                "type": "MidpointOffsetCoder",
                angle: "le90",
                "target_stds": [1.0, 1.0, 1.0, 1.0, 0.5, 0.5],
            },
        },
        "roi_head": {
            "type": "OrientedStandardRoIHead" if old else "mmdet.StandardRoIHead",
            "bbox_roi_extractor": {
                "type": "RotatedSingleRoIExtractor",
                "featmap_strides": [4, 8, 16, 32],
                "roi_layer": {
                    "type": "RoIAlignRotated",
                    "out_size": 7,
                    "sample_num": 2,
                    "clockwise": True,
                },
            },
            "bbox_head": {
                "type": "RotatedShared2FCBBoxHead" if old else "mmdet.Shared2FCBBoxHead",
                "fc_out_channels": 16,
                "reg_class_agnostic": True,
                "bbox_coder": {
                    "type": "DeltaXYWHAOBBoxCoder" if old else "DeltaXYWHTRBBoxCoder",
                    angle: "le90",
                    "norm_factor": None,
                    "edge_swap": True,
                    "proj_xy": True,
                    "target_stds": (0.1, 0.1, 0.2, 0.2, 0.1),
                },
            },
        },
        "train_cfg": {"rpn": {"pos_weight": -1}},
        "test_cfg": {
            "rpn": {"nms_pre": 60, "max_per_img": 100, "nms": {"iou_threshold": 0.7}},
            "rcnn": {
                "score_thr": 0.04,
                "max_per_img": 50,
                "nms": {"iou_thr": 0.2} if old else {"type": "nms_rotated", "iou_threshold": 0.2},
            },
        },
    }
    if old:
        steps = [{"type": "Normalize", **NORMAL, "to_rgb": True}]
        steps = [{"type": "MultiScaleFlipAug", "img_scale": (800, 512), "transforms": steps}]
        return {"model": model, "data": {"test": {"pipeline": steps}}}
    model["data_preprocessor"] = {"type": "mmdet.DetDataPreprocessor", **NORMAL, "bgr_to_rgb": True}
    steps = [{"type": "mmdet.Resize", "scale": (800, 512)}]
    return {"model": model, "test_dataloader": {"dataset": {"pipeline": steps}}}


def as_text(config):
    def written(value):
        if isinstance(value, dict):
            return f"dict({', '.join(f'{k}={written(v)}' for k, v in value.items())})"
        return f"[{', '.join(map(written, value))}]" if isinstance(value, list) else repr(value)

    return "".join(f"{name} = {written(value)}\n" for name, value in config.items())


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18().eval()


@pytest.fixture(scope="module")
def weights(resnet):
    shapes = {
        **{f"neck.lateral_convs.{n}.conv": (WIDTH, 64 << n, 1, 1) for n in range(4)},
        **{f"neck.fpn_convs.{n}.conv": (WIDTH, WIDTH, 3, 3) for n in range(4)},
        "rpn_head.rpn_conv": (WIDTH, WIDTH, 3, 3),
        "rpn_head.rpn_cls": (3, WIDTH, 1, 1),
        "rpn_head.rpn_reg": (18, WIDTH, 1, 1),
        "roi_head.bbox_head.shared_fcs.0": (16, WIDTH * 49),
        "roi_head.bbox_head.shared_fcs.1": (16, 16),
        "roi_head.bbox_head.fc_cls": (3, 16),
        "roi_head.bbox_head.fc_reg": (5, 16),
    }
    made = {f"backbone.{k}": v for k, v in resnet.state_dict().items() if not k.startswith("fc.")}
    for name, shape in shapes.items():
        made[f"{name}.weight"], made[f"{name}.bias"] = (
            torch.randn(shape) / 30,
            torch.randn(shape[0]) / 30,
        )
    return made


@pytest.fixture
def checkpoint(tmp_path, weights):
    def write(line="1.x", changes=(), meta=(), content=(), **options):
        config = copy.deepcopy(config_of(line))
        for key, value in dict(changes).items():
            *path, last = key.split(".")
            reduce(lambda tree, step: tree.setdefault(step, {}), path, config)[last] = value
        about = {"cfg": as_text(config), "dataset_meta": {"classes": CLASSES}}
        if line == "0.3":
            about = {"config": as_text(config), "CLASSES": CLASSES}
        whole = {"meta": about | dict(meta), "state_dict": weights} | dict(content)
        torch.save(whole, tmp_path / "epoch_12.pth", **options)
        return tmp_path / "epoch_12.pth"

    return write


@pytest.mark.parametrize(
    ("line", "red_first", "zipped"),
    [("0.3", True, False), ("1.x", True, True), ("1.x", False, True)],
)
@torch.no_grad()
def test_it_computes_what_the_weights_meant(checkpoint, resnet, weights, line, red_first, zipped):
    changes = {} if red_first else {"model.data_preprocessor.bgr_to_rgb": False}
    imported = import_checkpoint(checkpoint(line, changes, _use_new_zipfile_serialization=zipped))
    image, boxes = torch.rand(1, 3, 64, 96) * 255, torch.tensor([[40, 30, 30, 12, 0.4]])

    def layer(name, x):
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if weight.ndim == 2:
            return F.linear(x, weight, bias)
        return F.conv2d(x, weight, bias, padding=weight.shape[2] // 2)

    mean, std = torch.tensor([NORMAL["mean"], NORMAL["std"]])[..., None, None]
    x, maps = ((image if red_first else image.flip(1)) - mean) / std, []
    x = resnet.maxpool(resnet.bn1(resnet.conv1(x)).relu())
    for n in range(4):
        maps.append(layer(f"neck.lateral_convs.{n}.conv", x := getattr(resnet, f"layer{n + 1}")(x)))
    fused = reduce(lambda top, level: level + F.interpolate(top, scale_factor=2), maps[::-1])
    x = roi_align([layer("neck.fpn_convs.0.conv", fused)], [boxes], [4]).flatten(1)
    for n in range(2):
        x = layer(f"roi_head.bbox_head.shared_fcs.{n}", x).relu()
    expected = layer("roi_head.bbox_head.fc_cls", x), layer("roi_head.bbox_head.fc_reg", x)

    detector = imported.detector
    assert_close(
        detector.head(detector.pyramid(image).levels, [boxes]), expected, atol=1e-4, rtol=0
    )
    rpn, output = imported.settings.rpn, imported.settings.output
    assert (rpn.anchor_scale, rpn.level_proposals, rpn.proposals, rpn.nms_iou) == (4, 60, 100, 0.7)
    assert (output.min_score, output.nms_iou, output.max_detections) == (0.04, 0.2, 50)
    assert (imported.classes, imported.image_size) == (CLASSES, 800)


def test_a_training_log_is_passed_over(checkpoint, monkeypatch):
    class HistoryBuffer:
        __module__, __qualname__ = "mmengine.logging.history_buffer", "HistoryBuffer"

        def mean(self):
            pass

    class Method:
        def __reduce__(self):
            return getattr, (HistoryBuffer, "mean")

    log = HistoryBuffer()
    log.values, log.best, log.methods = np.arange(3.0), np.float64(1), {"mean": Method()}
    with monkeypatch.context() as patched:
        for name in ("mmengine", "mmengine.logging", HistoryBuffer.__module__):
            patched.setitem(sys.modules, name, types.SimpleNamespace(HistoryBuffer=HistoryBuffer))
        path = checkpoint(content={"message_hub": {"loss": log}})
    assert import_checkpoint(path).classes == CLASSES


def test_neither_the_file_nor_its_config_is_run(checkpoint, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"

    class Runs:
        def __reduce__(self):
            return eval, (code,)

    with pytest.raises(CheckpointError, match=r"would run .*eval"):
        import_checkpoint(checkpoint(content={"extra": Runs()}))
    text = f"{code}\nhook = {code}\n{as_text(config_of('1.x'))}"
    assert import_checkpoint(checkpoint(meta={"cfg": text})).classes == CLASSES
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("model.rpn_head.bbox_coder.angle_version", "oc", "is 'oc', but it must be 'le90'"),
        (f"{HEAD}.bbox_coder.angle_version", None, "is not set, but it must be 'le90'"),
        (f"{HEAD}.bbox_coder.edge_swap", False, "edge_swap is False"),
        (f"{HEAD}.loss_cls.use_sigmoid", True, "use_sigmoid is True"),
        ("model.backbone.style", "caffe", "style is 'caffe'"),
        ("model.backbone.dilations", (1, 1, 1, 2), "dilations .* no such option"),
        ("model.neck.upsample_cfg.mode", "bilinear", "upsample_cfg.mode"),
        ("model.rpn_head.type", "mmdet.RPNHead", "Only Oriented R-CNN"),
        ("model.rpn_head.anchor_generator.scales", [4, 8], "scales"),
        ("model.neck.out_channels", 10**6, "outside 1 to 4096"),
        (f"{HEAD}.fc_out_channels", 32, "do not fit its config, at head"),
    ],
)
def test_what_we_would_compute_otherwise_is_refused(checkpoint, key, value, cause):
    with pytest.raises(CheckpointError, match=cause):
        import_checkpoint(checkpoint(changes={key: value}))


def test_a_config_that_was_saved_after_building_is_the_same(checkpoint):
    built = {"model.roi_head.test_cfg.max_per_img": 50, "model.backbone.pretrained": None}
    assert (
        import_checkpoint(checkpoint(changes=built)).settings
        == import_checkpoint(checkpoint()).settings
    )


def test_sizes_that_the_file_only_claims_cost_no_memory(checkpoint, weights):
    huge = {"model.neck.out_channels": 4096, f"{HEAD}.fc_out_channels": 4096}
    huge["model.roi_head.bbox_roi_extractor.roi_layer.out_size"] = 28
    with pytest.raises(CheckpointError, match="do not fit"):
        import_checkpoint(checkpoint(changes=huge))
    repeated = weights | {"backbone.conv1.weight": torch.zeros(1).expand(10**6, 10**6)}
    with pytest.raises(CheckpointError, match="larger than the file"):
        import_checkpoint(checkpoint(content={"state_dict": repeated}))


def test_the_normalisation_is_the_one_that_was_trained_with(checkpoint):
    radar = [{"type": "Normalize", "mean": [21, 21, 21], "std": [24, 24, 24]}]
    imported = import_checkpoint(checkpoint("0.3", {"data.train.pipeline": radar}))
    assert imported.detector.mean.flatten().tolist() == [21] * 3


def test_a_published_config_may_inherit_its_data_but_not_its_model(checkpoint):
    text = as_text({"model": config_of("0.3")["model"], "img_norm_cfg": NORMAL})
    text = "angle = 'le90'\n" + text.replace("'le90'", "angle")
    text += "train_pipeline = [dict(type='Normalize', **img_norm_cfg)]"
    bases = ["../_base_/datasets/dotav1.py", "../_base_/default_runtime.py"]
    imported = import_checkpoint(checkpoint("0.3"), f"_base_ = {bases}\n{text}")
    assert imported.detector.std.flatten().tolist() == NORMAL["std"]
    with pytest.raises(CheckpointError, match="whole config"):
        import_checkpoint(checkpoint("0.3"), f"_base_ = './other.py'\n{text}")


@pytest.mark.parametrize("text", ["x = " + "[" * 10**5, "x = " + "-" * 10**5 + "1", "#" * 10**6])
def test_an_absurd_config_is_refused(checkpoint, text):
    with pytest.raises(CheckpointError, match="Its config"):
        import_checkpoint(checkpoint(meta={"cfg": text}))


def test_the_command_asks_for_what_is_missing_and_loses_nothing(
    fgaa, checkpoint, weights, tmp_path
):
    path, out = checkpoint(), tmp_path / "models/dota.safetensors"
    torch.save({f"module.{name}": value.half() for name, value in weights.items()}, path)
    command = ["import", path, "--out", out]
    assert "--config" in fgaa(*command, status=2).err
    (tmp_path / "run.py").write_text(as_text(config_of("0.3")), "utf-8-sig", newline="\r\n")
    command += ["--config", tmp_path / "run.py"]
    assert "predicts 2 classes, but 0" in fgaa(*command, status=2).err
    assert "but 1 different" in fgaa(*command, "--classes=a,A", status=2).err
    fgaa(*command, "--classes=ship, small vehicle")
    assert package.load(out).classes == ("ship", "small vehicle")
    assert "--overwrite" in fgaa(*command, "--classes=a,b", status=2).err
    assert "cannot hold a model" in fgaa("import", path, "--out", path, "--overwrite", status=2).err
    assert "fgaa import" in fgaa("predict", path, tmp_path, "--out", tmp_path, status=2).err
    path.write_bytes(path.read_bytes()[:5000])
    assert "damaged" in fgaa(*command, "--overwrite", status=2).err


@pytest.mark.parametrize("app", ["fgaa", "bayes-rcnn"])
def test_either_app_fine_tunes_it(app, fgaa, bayes_rcnn, checkpoint, weights, tmp_path):
    fgaa("import", checkpoint(), "--out", tmp_path / "dota-v1.5")
    assert (tmp_path / "dota-v1.5/model.safetensors").is_file()
    write_demo_dataset(tmp_path / "data", 4, 1)
    run, command = tmp_path / "run", {"fgaa": fgaa, "bayes-rcnn": bayes_rcnn}[app]
    training = [
        "train",
        tmp_path / "data",
        "--init",
        tmp_path / "dota-v1.5",
        "--out",
        run,
        "--steps=2",
    ]
    training += [
        "--set=data.window=128",
        "--set=data.scale=0.25",
        "--set=model.rpn.max_proposals=1000",
    ]
    assert "does not fit" in command(*training, "--set=model.head.width=8", status=2).err
    assert "model.neck.alpha: " in command(*training, "--set=model.neck.alpha=-1", status=2).err
    said = command(*training).err
    assert "FGFM, AAMHA" in said
    assert "the class ship" not in said

    model = __import__(app.replace("-", "_")).load(run)
    assert len(model.classes) == 4
    assert sorted(model.network.neck.fgfm) == ["16", "4", "8"]
    head, kept = model.network.head, "roi_head.bbox_head.fc_cls.weight"
    assert_close(
        head.logits.weight[model.classes.index("ship")], weights[kept][0], atol=1e-3, rtol=0
    )
    assert_close(model.network.mean.flatten().tolist(), NORMAL["mean"])
    found = model.predict(np.zeros((200, 200), np.uint8), threshold=0)
    assert ("epistemic" in found.columns) == (app == "bayes-rcnn")
    if app == "bayes-rcnn":
        assert set(json.loads((run / "metrics.json").read_text())["sigma_over_start"]) == {
            "rpn",
            "head",
        }
        assert "needs one of kind 'fgaa'" in fgaa("train", "--init", run, status=2).err
    command(*training, "--init", run, "--overwrite", "--bands=3,2,1")
    command(*training, "--init", run, "--overwrite")
    assert yaml.safe_load((run / "settings.yaml").read_text())["data"]["bands"] == [3, 2, 1]
