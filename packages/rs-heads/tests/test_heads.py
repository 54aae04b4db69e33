import pytest
import torch
import torch.nn.functional as F

from rs_boxes import Objects, Targets, box_iou, hull_iou, sparse_iou, to_corners
from rs_heads import (
    RPN,
    AnchorGrid,
    BoxLoss,
    Matcher,
    MidpointCoder,
    RoIHead,
    RoIPooler,
    RotatedCoder,
    Sampler,
)
from rs_heads.matching import BACKGROUND, UNUSED


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_boxes(count):
    return torch.rand(count, 5) * torch.tensor([96, 64, 30, 30, 3]) + torch.tensor([0, 0, 8, 8, 0])


def objects(count, ignored=0):
    labels = torch.randint(3, (count,))
    return Objects.from_polygons(
        to_corners(random_boxes(count)), labels, torch.arange(count) < ignored
    )


def levels():
    return [torch.randn(2, 8, 64 // s, 96 // s, requires_grad=True) for s in (4, 8, 16)]


@pytest.mark.parametrize("best_from", [None, 0.3])
def test_matching_equals_a_dense_loop(best_from):
    candidates, truth = random_boxes(500), objects(12, ignored=3)
    iou = box_iou(candidates, truth.boxes)
    counted = iou * ~truth.ignore
    expected = torch.where(iou.amax(1) < 0.3, BACKGROUND, UNUSED)
    expected = torch.where(counted.amax(1) >= 0.6, counted.argmax(1), expected)
    for n, column in enumerate(counted.T):
        if best_from and column.max() >= best_from:
            expected[column == column.max()] = n
    assert torch.equal(
        Matcher(sparse_iou, 0.6, 0.3, best_from)(candidates, Targets.of([truth]))[0], expected
    )
    assert {UNUSED, BACKGROUND} < set(expected.tolist())


@pytest.mark.parametrize("shared", [False, True])
def test_an_images_matches_do_not_depend_on_its_batch(shared):
    candidates = torch.stack([random_boxes(500) for _ in range(3)])
    candidates[:, -20:] = torch.nan
    truth, matcher = [objects(12, 3), objects(0), objects(7)], Matcher(sparse_iou, 0.5, 0.3, 0.2)
    together = matcher(candidates[0] if shared else candidates, Targets.of(truth))
    for n, before in enumerate((0, 12, 12)):
        (alone,) = matcher(candidates[0 if shared else n], Targets.of([truth[n]]))
        assert torch.equal(together[n], alone + before * (alone >= 0))
    assert together[:, -20:].eq(UNUSED).all()
    assert together.amax(1).tolist() == [11, BACKGROUND, 18]


@pytest.mark.parametrize(("available", "drawn"), [(3, 3), (50, 8)])
def test_background_fills_what_positives_leave(available, drawn):
    matches = torch.tensor([0] * available + [UNUSED] * 100 + [BACKGROUND] * 100)
    scarce = torch.full_like(matches, UNUSED).index_fill(0, torch.tensor([4, 7]), BACKGROUND)
    image, chosen = Sampler(32, 0.25)(torch.stack([matches, scarce]))
    assert matches[chosen[image == 0].unique()].tolist() == [0] * drawn + [BACKGROUND] * (
        32 - drawn
    )
    assert sorted(chosen[image == 1].tolist()) == [4, 7]


def make_rpn(**options):
    matcher, sampler = Matcher(hull_iou, 0.5, 0.3, 0.3), Sampler(10_000, 0.5)
    return RPN(
        8, AnchorGrid((4, 8, 16), 4), MidpointCoder(), matcher, sampler, BoxLoss(1 / 9), **options
    )


def test_sampled_rpn_losses_and_gradients_equal_the_dense_pass():
    rpn, maps, targets = make_rpn(border_anchors=True), levels(), [objects(5), objects(4)]
    for parameter in rpn.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    outputs = [rpn(F.pad(level, (1, 1, 1, 1))) for level in maps]
    logits, offsets = (torch.cat(column, 1) for column in zip(*outputs, strict=True))
    anchors = rpn.anchors(maps)
    matches = torch.cat([rpn.matcher(anchors, Targets.of([target])) for target in targets])
    used, positive = matches != UNUSED, matches >= 0
    truth = torch.cat([t.boxes[m[m >= 0]] for t, m in zip(targets, matches, strict=True)])
    wanted = rpn.coder.encode(anchors.expand(2, -1, -1)[positive], truth)
    box = F.smooth_l1_loss(offsets[positive], wanted, beta=1 / 9, reduction="sum")
    expected = {
        "rpn_class": F.binary_cross_entropy_with_logits(logits[used], positive[used].float()),
        "rpn_box": box / used.sum(),
    }
    found = rpn.losses(maps, Targets.of(targets), (64, 96))
    torch.testing.assert_close(found, expected)
    inputs = [*maps, *rpn.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(sum(x.values()), inputs) for x in (found, expected))
    )


def test_anchors_across_the_border_do_not_train_by_default():
    maps = levels()
    sum(make_rpn().losses(maps, Targets.of([objects(5), objects(4)]), (64, 96)).values()).backward()
    assert maps[0].grad.any()
    assert not maps[0].grad[..., 0, 0].any()


def make_head(**options):
    parts = RoIPooler((4, 8, 16)), RotatedCoder(), Matcher(sparse_iou, 0.5, 0.5), Sampler(64, 0.25)
    return RoIHead(8, 3, *parts, BoxLoss(), width=16, **options)


def test_roi_losses_are_over_all_sampled_boxes():
    head, maps = make_head(), levels()
    truth = torch.tensor([[30.0, 30, 20, 10, 0.2]])
    proposals = torch.tensor([[31.0, 30, 20, 11, 0.2], [80, 50, 10, 10, 0]])
    targets = [Objects.from_polygons(to_corners(truth), torch.tensor([1])), objects(0)]
    logits, offsets = head(maps, [torch.cat([truth, proposals]), proposals])
    wanted = head.coder.encode(torch.cat([truth, proposals[:1]]), truth.repeat(2, 1))
    expected = {
        "class": F.cross_entropy(logits, torch.tensor([1, 1, 3, 3, 3])),
        "box": F.smooth_l1_loss(offsets[:2], wanted, reduction="sum") / 5,
    }
    torch.testing.assert_close(head.losses(maps, [proposals] * 2, Targets.of(targets)), expected)


def test_the_iou_term_ignores_which_way_a_square_points():
    square, loss = torch.tensor([[0.0, 0, 10, 10, 0]]), BoxLoss(weight=0, iou_weight=2)
    quarter_turn, half_off = torch.tensor([[0, 0, 0, 0, 5 * torch.pi], [5, 0, 0, 0, 0]]).split(1)
    assert loss(RotatedCoder(), square, quarter_turn, square) == pytest.approx(0, abs=1e-5)
    assert loss(RotatedCoder(), square, half_off, square) == pytest.approx(2 * (1 - 1 / 3))


def test_layer_classes_are_passed_in():
    class Conv(torch.nn.Conv2d): ...

    class Linear(torch.nn.Linear): ...

    assert {type(layer) for layer in make_rpn(conv=Conv).children()} == {Conv}
    replaced = [
        name for name, layer in make_head(linear=Linear).named_children() if type(layer) is Linear
    ]
    assert replaced == ["second", "logits", "offsets"]


def test_the_quality_is_trained_toward_the_refined_boxes_iou_and_scales_the_scores():
    head, maps = make_head(quality_weight=3), levels()
    torch.nn.init.normal_(head.offsets.weight, std=0.2)
    truth = torch.tensor([[30.0, 30, 20, 10, 0.2]])
    proposals = torch.tensor([[31.0, 30, 20, 11, 0.2], [80, 50, 10, 10, 0]])
    targets = [Objects.from_polygons(to_corners(truth), torch.tensor([1])), objects(0)]
    seen = [torch.cat([truth, proposals]), proposals]
    scores, refined, misfit = head.judge(maps, seen)
    torch.testing.assert_close(
        scores, head(maps, seen)[0].softmax(1)[:, :3] * (1 - misfit[:, None]).sqrt()
    )
    iou = box_iou(refined[:2].detach(), truth)[:, 0]
    expected = 3 * F.binary_cross_entropy(1 - misfit[:2], iou, reduction="sum") / 5
    losses = head.losses(maps, [proposals] * 2, Targets.of(targets))
    torch.testing.assert_close(losses["quality"], expected)


def test_refined_proposals_are_trained_on_like_any_others():
    head, maps, targets = make_head(refined_proposals=1), levels(), Targets.of([objects(1)] * 2)
    torch.nn.init.normal_(head.offsets.weight, std=0.2)
    proposals = [random_boxes(2), random_boxes(2)]
    refined = head.refine(maps, [boxes[:1] for boxes in proposals])[1].detach().split(1)
    losses, head.refined_proposals = head.losses(maps, proposals, targets), 0
    joined = [torch.cat(pair) for pair in zip(proposals, refined, strict=True)]
    torch.testing.assert_close(losses, head.losses(maps, joined, targets))


def test_refining_proposals_under_autocast_leaves_the_layers_their_gradient():
    head = make_head(refined_proposals=2)
    with torch.autocast("cpu"):
        losses = head.losses(levels(), [random_boxes(4)] * 2, Targets.of([objects(2)] * 2))
    sum(losses.values()).backward()
    assert head.first.weight.grad.any()


def test_a_crowd_lends_only_a_few_of_its_boxes_to_the_proposals():
    targets, none = Targets.of([objects(200), objects(1)]), [torch.zeros(0, 5)] * 2
    candidates = make_head(truth_copies=4, most_from_truth=20)._candidates(none, targets)
    crowded, sparse = candidates[..., 0].isfinite().sum(1).tolist()
    assert (10 <= crowded <= 30, sparse) == (True, 5)
