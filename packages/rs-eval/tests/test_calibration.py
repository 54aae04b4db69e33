import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss, roc_auc_score

from rs_boxes import Detections, Objects, to_corners
from rs_eval import (
    Calibrator,
    CrossFit,
    Evidence,
    NoPromiseError,
    RecallRecord,
    assign_folds,
    auroc,
    brier,
    ece,
    ece_noise_floor,
)
from rs_eval.calibration.error_bars import conformal_quantile
from rs_eval.calibration.regression import Linear, features
from rs_eval.calibration.thresholds import best_threshold


def simulated(images, seed, per_image=12):
    """A detector that is overconfident, knows more than its score, and misses a tenth."""
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(images), random.integers(1, 2 * per_image, images))
    count = len(owners)
    scores, hint = random.uniform(0.05, 1, count), random.normal(size=count)
    chance = 1 / (1 + np.exp(-(np.log(scores / (1 - scores)) / 2 - 0.7 + hint)))
    right, labels = random.random(count) < chance, random.integers(0, 2, count)
    boxes = np.tile([50.0, 50, 40, 30, 0], (count, 1))
    boxes[:, 2:4] *= random.uniform(0.5, 2, (count, 1))
    errors = np.hypot(*boxes[:, 2:4].T) * np.exp(random.normal(-3, 0.5, count))
    objects = np.zeros((images, 2), int)
    np.add.at(objects, (owners[right], labels[right]), 1)
    objects += random.poisson(objects / 9)
    columns = {"epistemic": torch.tensor(np.exp(-hint))}
    found = Detections(*map(torch.tensor, (boxes, scores, labels)), columns)
    return Evidence(found, owners, right, np.where(right, errors, np.nan), objects), chance


def test_evidence_follows_the_scoring_rules():
    boxes = torch.tensor([[50.0, 50, 40, 10, 0.3], [150, 50, 40, 10, 0], [250, 50, 40, 10, 0]])
    labelled = to_corners(boxes).flip(1).roll(1, 1)
    truth = Objects.from_polygons(labelled, torch.tensor([0, 0, 1]), torch.tensor([0, 1, 0]).bool())
    near = boxes[[0, 0, 1]] + torch.tensor([[1.0, 0, 0, 0, 0], [0.6, 0.8, 0, 0, 0], [0] * 5]) * 1.5
    found = Detections(near, torch.tensor([0.5, 0.9, 0.8]), torch.zeros(3).long())
    evidence = Evidence.of([found[:0], found], [truth[:0], truth], 2)
    assert evidence.right.tolist() == [False, True]  # The third hit a difficult object.
    assert evidence.corner_errors[1] == pytest.approx(1.5, abs=1e-4)
    assert evidence.objects.tolist() == [[0, 0], [1, 1]]


def test_both_regressions_are_scikit_learns():
    evidence, _ = simulated(30, 0)
    found, right = evidence.found, evidence.right.astype(float)
    raw = features(found, ("epistemic",))
    standard = (raw - raw.mean(0)) / raw.std(0).clip(min=1e-3)
    design = np.column_stack([standard, np.eye(2)[evidence.labels], np.full(len(raw), 10**0.5)])
    logistic = LogisticRegression(fit_intercept=False, tol=1e-10).fit(design, right)
    ours = Linear.fit(found, right, 2, ("epistemic",), np.zeros(len(raw)))
    np.testing.assert_allclose(ours(found), logistic.decision_function(design), atol=1e-4)
    ridge = Ridge(fit_intercept=False).fit(design, right).predict(design)
    np.testing.assert_allclose(Linear.fit(found, right, 2, ("epistemic",))(found), ridge, atol=1e-8)


def test_a_sample_of_many_wrong_detections_gives_the_true_probabilities():
    evidence, chance = simulated(5000, 0)
    assert (~evidence.right).sum() > 30_000
    probabilities = Calibrator.fit(evidence, ("epistemic",)).probabilities(evidence.found)
    assert np.abs(probabilities - chance).mean() < 0.01
    assert probabilities.sum() == pytest.approx(evidence.right.sum(), rel=0.015)


def test_the_measures_are_scikit_learns():
    evidence, _ = simulated(40, 1)
    scores, right, weights = evidence.scores, evidence.right, evidence.images % 3
    observed, claimed = calibration_curve(right, scores, n_bins=10, strategy="uniform")
    sizes = np.histogram(scores, 10, (0, 1))[0]
    assert ece(scores, right) == pytest.approx(np.abs(observed - claimed) @ sizes / len(scores))
    assert brier(scores, right) == pytest.approx(brier_score_loss(right, scores))
    tied = scores.round(1)
    expected = roc_auc_score(right, tied, sample_weight=weights)
    assert auroc(tied, right, weights) == pytest.approx(expected)
    assert math.isnan(auroc(scores, np.ones_like(right)))


def test_the_noise_floor_is_the_ece_of_exact_probabilities():
    random = np.random.default_rng(0)
    exact = random.uniform(0.3, 1, 400)
    usual = np.mean([ece(exact, random.random(400) < exact) for _ in range(500)])
    assert ece_noise_floor(exact) == pytest.approx(usual, rel=0.06)


def test_probabilities_come_near_the_true_chances_only_with_the_uncertainty():
    (fit, _), (test, chance) = simulated(300, 2), simulated(300, 3)
    plain, informed = (Calibrator.fit(fit, columns) for columns in ((), ("epistemic",)))
    assert np.abs(informed.probabilities(test.found) - chance).mean() < 0.02
    assert np.abs(plain.probabilities(test.found) - chance).mean() > 0.1
    assert ece(plain.probabilities(test.found), test.right) < 0.04 < ece(test.scores, test.right)


def test_error_bars_hold_nine_times_in_ten_on_new_images():
    calibrator, (test, _) = Calibrator.fit(simulated(300, 4)[0]), simulated(600, 5)
    inside = test.corner_errors <= calibrator.radius(test.found)
    assert inside[test.right].mean() == pytest.approx(0.9, abs=0.02)
    covered = calibrator.counts.covers(test, calibrator.probabilities(test.found))
    assert covered.mean() == pytest.approx(0.9, abs=0.035)


def test_counts_hold_in_scenes_far_larger_than_the_calibration_images():
    held = []
    for seed in range(25):
        calibrator = Calibrator.fit(simulated(40, seed)[0])
        scene, _ = simulated(1, 100 + seed, per_image=20_000)
        _, low, high = calibrator.counts(scene.labels, calibrator.probabilities(scene.found))
        held += ((low <= scene.objects[0]) & (scene.objects[0] <= high)).tolist()
    assert np.mean(held) >= 0.8


def test_counts_hold_after_few_calibration_images():
    test, _ = simulated(200, 99)
    fits = (Calibrator.fit(simulated(15, seed)[0]) for seed in range(40))
    held = [fit.counts.covers(test, fit.probabilities(test.found)).mean() for fit in fits]
    assert 0.89 <= np.mean(held) <= 0.96


def test_a_class_that_calibration_lacked_has_no_interval():
    evidence, _ = simulated(40, 0)
    one_class = evidence.where(evidence.labels == 0)
    calibrator = Calibrator.fit(replace(one_class, objects=one_class.objects * [1, 0]))
    _, low, high = calibrator.counts(evidence.labels, calibrator.probabilities(evidence.found))
    assert low[0] < high[0]
    assert np.isnan([low[1], high[1]]).all()


def test_a_conformal_bound_needs_nine_errors():
    assert conformal_quantile(np.arange(8.0)) is None
    assert conformal_quantile(np.arange(9.0)) == 8
    assert conformal_quantile(np.arange(1.0, 100)) == 90


def test_no_image_is_scored_by_a_fit_that_saw_it():
    evidence, _ = simulated(30, 6)
    folds = list(assign_folds([f"{n:02}" for n in range(30)]).values())
    spoiled = evidence.right & (evidence.images != 7)
    changed = replace(evidence, right=spoiled)
    only = [folds[7] if n == 7 else None for n in range(30)]
    before, after = (
        CrossFit.fit(data, folds).parts(evidence, only) for data in (evidence, changed)
    )
    assert before[0][0] != after[0][0]
    assert before[1][0] == after[1][0]
    assert set(before[1][1].images) == {7}


def recalls(evidence, threshold, labels=(0, 1)):
    kept = evidence.right & (evidence.scores >= threshold) & np.isin(evidence.labels, labels)
    objects = evidence.objects[:, labels].sum(1)
    hits = np.bincount(evidence.images[kept], minlength=len(objects))
    return hits[objects > 0] / objects[objects > 0]


@pytest.mark.parametrize(("recall", "labels"), list(itertools.product([0.3, 0.8], [(0, 1), (1,)])))
def test_the_threshold_is_the_highest_that_controls_the_risk(recall, labels):
    evidence, _ = simulated(40, 7)

    def risk(threshold):
        losses = 1 - recalls(evidence, threshold, labels)
        return (losses.sum() + 1) / (len(losses) + 1)

    highest = max(score for score in evidence.scores if risk(score) <= 1 - recall)
    assert RecallRecord.of(evidence).threshold(recall, labels) == pytest.approx(highest, abs=1e-6)


def test_the_promise_is_kept_on_average_with_few_images():
    test, _ = simulated(500, 99)
    records = (RecallRecord.of(simulated(12, seed)[0]) for seed in range(150))
    reached = [recalls(test, record.threshold(0.6)).mean() for record in records]
    assert 0.6 <= np.mean(reached) <= 0.68


@pytest.mark.parametrize(
    ("images", "recall", "cause"),
    [(8, 0.9, "at least 9 calibration"), (200, 0.97, "recall of only 0.8"), (50, 1, "below 1")],
)
def test_no_promise_is_made_that_cannot_be_kept(images, recall, cause):
    with pytest.raises(NoPromiseError, match=cause):
        RecallRecord.of(simulated(images, 8)[0]).threshold(recall)


def test_the_default_threshold_has_the_best_f1():
    evidence, _ = simulated(20, 9)

    def f1(threshold):
        kept = evidence.scores >= threshold
        return 2 * evidence.right[kept].sum() / (kept.sum() + evidence.objects.sum())

    assert f1(best_threshold(evidence)) == max(map(f1, evidence.scores))


def test_a_few_detections_calibrate_nothing():
    assert Calibrator.fit(simulated(2, 0, per_image=6)[0]) is None
