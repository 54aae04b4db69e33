import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from rs_bayes import BayesLayer, DrawBank, bayes_layers, sampling
from rs_boxes import Objects, regularize, to_corners
from rs_detectors import (
    BackboneSettings,
    BayesSettings,
    BFPNSettings,
    HeadSettings,
    OutputSettings,
    PosteriorSettings,
    RPNSettings,
    UncertaintySettings,
    build_detector,
)
from rs_detectors.posterior import box_spreads

TINY = BayesSettings(
    BackboneSettings("mrenet_tiny", pretrained=False, frozen_stages=0),
    BFPNSettings(channels=16),
    RPNSettings(training_proposals=30, proposals=30, max_proposals=30),
    HeadSettings(width=32, samples=32, layer_norm=True, truth_copies=2, focal_gamma=2),
    posterior=PosteriorSettings(sigma_start=0.3),
    uncertainty=UncertaintySettings(draws=8),
)
COLUMNS = ["epistemic", "aleatoric", "centre_std_px", "width_std_px", "height_std_px", "angle_std"]
IMAGES = torch.randint(256, (3, 3, 70, 90), generator=torch.Generator().manual_seed(0))
both_kinds = pytest.mark.parametrize("boxes", ["upright", "oriented"])


def build(**changes):
    torch.manual_seed(0)
    return build_detector(replace(TINY, **changes), classes=3).eval().requires_grad_(False)


def test_the_bayesian_parts():
    detector = build()
    assert not bayes_layers(detector.backbone)
    parts = [*detector.rpn.named_children(), *detector.head.named_children()]
    bayesian = [name for name, layer in parts if isinstance(layer, BayesLayer)]
    assert bayesian == ["hidden", "objectness", "offsets", "second", "logits", "offsets"]


@both_kinds
@pytest.mark.parametrize("count", [0, 3])
def test_the_data_loss_reaches_sigma(boxes, count):
    detector = build(boxes=boxes, rpn=replace(TINY.rpn, anchor_scale=4))
    truth = torch.tensor([[20.0, 20, 18, 14, 0.2], [50, 40, 30, 20, -1], [70, 30, 16, 16, 0]])
    objects = Objects.from_polygons(to_corners(truth[:count]), torch.arange(count))
    sum(detector.train().requires_grad_().losses(IMAGES[:1], [objects]).values()).backward()
    for name, parameter in detector.named_parameters():
        assert parameter.grad.isfinite().all()
        if ".rho_" in name and name.startswith(("rpn", "head", "neck.bdlam")):
            assert parameter.grad.any() == (count > 0 or ".offsets." not in name), name


@both_kinds
@pytest.mark.parametrize("draw_neck", [False, True])
def test_results_repeat_and_do_not_depend_on_the_batch(boxes, draw_neck):
    detector = build(boxes=boxes, uncertainty=UncertaintySettings(4, draw_neck))
    together = detector(IMAGES)
    for image, wanted in zip(IMAGES.split(1), together, strict=True):
        detector(IMAGES[:1, :, :33, :47])  # An image of another size in between leaves no trace.
        (alone,), (again,) = detector(image), detector(image)
        assert len(alone) > 0
        assert list(alone.columns) == COLUMNS
        assert_close(vars(alone), vars(again), atol=0, rtol=0)
        assert_close(vars(alone), vars(wanted), atol=1e-3, rtol=1e-3)
        assert alone.boxes[:, 4].any() == alone.columns["angle_std"].any() == (boxes == "oriented")


def test_a_callers_draw_is_the_one_that_finds_objects():
    detector, fixed = (build(uncertainty=UncertaintySettings(draws=0)) for _ in range(2))
    (mean,), best = detector(IMAGES[:1]), set()
    for seed in (None, None, 1, 2):
        with sampling(detector, seed):
            (found,) = detector(IMAGES[:1])
            for drawn, layer in zip(bayes_layers(detector), bayes_layers(fixed), strict=True):
                for means, values in zip(layer.mu, drawn.held, strict=True):
                    if means is not None:
                        means.copy_(values)
        assert_close(vars(found), vars(fixed(IMAGES[:1])[0]), atol=1e-3, rtol=1e-3)
        best.add(found.scores[0].item())
    assert len(best | {mean.scores[0].item()}) == 5
    assert_close(vars(detector(IMAGES[:1])[0]), vars(mean), atol=0, rtol=0)


def test_a_callers_draw_is_the_one_that_trains():
    detector, used = build().train(), []
    detector.head.logits.register_forward_hook(lambda layer, *_: used.append(layer.weight))
    box = torch.tensor([[20.0, 20, 18, 14, 0.2]])
    with sampling(detector, 1):
        detector.losses(IMAGES[:1], [Objects.from_polygons(to_corners(box), torch.tensor([0]))])
        assert_close(used, [detector.head.logits.weight], atol=0, rtol=0)


def test_draws_change_no_box_and_the_backbone_runs_once():
    (mean,) = build(uncertainty=UncertaintySettings(draws=0))(IMAGES[:1])
    assert mean.columns == {}
    epistemic = []
    for draw_neck in (False, True):
        detector, calls = build(uncertainty=UncertaintySettings(16, draw_neck)), []
        for part in (detector.backbone, detector.neck):
            part.register_forward_hook(lambda part, *_, calls=calls: calls.append(part))
        (found,) = detector(IMAGES[:1])
        assert calls == [detector.backbone] + [detector.neck] * (1 + 16 * draw_neck)
        assert_close((found.boxes, found.scores), (mean.boxes, mean.scores), atol=0, rtol=0)
        epistemic.append(found.columns["epistemic"])
    assert (epistemic[0] != epistemic[1]).all()


def test_uncertainty_is_that_of_the_whole_head_run_under_each_draw():
    detector = build()
    (found,), levels = detector(IMAGES[:1]), detector.pyramid(IMAGES[:1]).levels
    (proposals,) = detector.rpn.propose(levels, 30)
    scores, _ = detector.head.refine(levels, [proposals])
    rows = (scores[:, found.labels] - found.scores).abs().argmin(0)
    p, widths = [], []
    for draw in DrawBank(detector.head, 8):
        with draw:
            scores, boxes = detector.head.refine(levels, [proposals])
        p.append(scores[rows, found.labels])
        widths.append(boxes[rows, 2])
    p, columns = torch.stack(p), found.columns
    assert_close(columns["epistemic"], p.var(0, correction=0))
    assert_close(columns["epistemic"] + columns["aleatoric"], p.mean(0) * (1 - p.mean(0)))
    assert_close(columns["width_std_px"], torch.stack(widths).std(0, correction=0))


@pytest.mark.parametrize("draw_neck", [False, True])
def test_finding_nothing_still_gives_the_columns(draw_neck):
    output, uncertainty = OutputSettings(passes=2, min_score=1), UncertaintySettings(3, draw_neck)
    (found,) = build(output=output, uncertainty=uncertainty)(IMAGES[:1])
    assert {name: c.shape for name, c in found.columns.items()} == dict.fromkeys(COLUMNS, (0,))


@pytest.mark.parametrize("angle", [0, 0.7, math.pi / 2 - 0.001, -math.pi / 2])
@pytest.mark.parametrize("sides", [(40, 10), (20, 20)])
def test_spreads_ignore_the_angles_wrap_and_a_squares_longer_side(angle, sides):
    box, step = torch.tensor([[50, 60, *sides, angle]]), torch.tensor([3, 4, 1, -0.5, 0.02])
    spreads = box_spreads(regularize(torch.stack([box + step, box - step])), box)
    assert_close(torch.cat(list(spreads.values())), torch.tensor([5, 1, 0.5, 0.02]))
