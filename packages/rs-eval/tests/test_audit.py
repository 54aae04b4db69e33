"""An audit's intervals, checked by simulation on synthetic counts."""

import numpy as np
import pytest
from scipy import stats

from rs_eval import TileSample

TILES = 500
RANDOM = np.random.default_rng(7)
# Objects come in clumps, and most tiles are empty.
TRUE = ((RANDOM.random((TILES, 2)) < [0.3, 0.15]) * RANDOM.geometric(0.3, (TILES, 2))).astype(float)
MODELS = {
    "good": RANDOM.binomial(TRUE.astype(int), 0.95) + RANDOM.poisson(0.03, TRUE.shape),
    "poor": RANDOM.binomial(TRUE.astype(int), 0.5) + RANDOM.poisson(0.5, TRUE.shape),
    "blind in half": TRUE * (np.arange(TILES) % 2)[:, None],
    "guessing": RANDOM.poisson(3, TRUE.shape),
    "blind": TRUE * 0,
}


def draw(detected, count, seed):
    return TileSample.draw(detected.sum(1), np.ones(len(detected)), count, seed)


def audits(model, count=40):
    """Return the estimates, lows and highs of 200 seeds."""
    detected = MODELS[model].astype(float)
    samples = (draw(detected, count, seed) for seed in range(200))
    return np.array([sample.totals(detected, TRUE[sample.tiles]) for sample in samples]).swapaxes(
        0, 1
    )


@pytest.mark.parametrize("model", MODELS)
def test_the_interval_holds_whatever_the_model(model):
    estimate, low, high = audits(model)
    assert ((low <= TRUE.sum(0)) & (TRUE.sum(0) <= high)).mean(0).min() >= 0.87
    np.testing.assert_allclose(estimate.mean(0), TRUE.sum(0), rtol=0.08)


def test_a_good_model_halves_the_interval_of_a_plain_survey():
    _, low, high = audits("good")
    error = TILES * TRUE.std(0, ddof=1) * np.sqrt(1 / 40 - 1 / TILES)
    assert ((high - low).mean(0) < stats.t.ppf(0.95, 39) * error).all()


def test_tiles_with_objects_are_likelier_and_weights_undo_that():
    detected, weights, drawn = MODELS["good"], np.zeros(TILES), np.zeros(TILES)
    for seed in range(2000):
        sample = draw(detected, 40, seed)
        weights[sample.tiles] += sample.weights / 2000
        drawn[sample.tiles] += 1
    empty = detected.sum(1) == 0
    assert 0 < drawn.min() < 1.5 * drawn[empty].mean() < drawn[~empty].mean()
    assert [weights[empty].mean(), weights[~empty].mean()] == pytest.approx([1, 1], abs=0.03)


def test_a_larger_sample_starts_with_the_smaller_one():
    small, large = (draw(MODELS["poor"], count, 3).tiles.tolist() for count in (40, 160))
    assert large[:40] == small != draw(MODELS["poor"], 40, 4).tiles.tolist()
    assert len(set(large)) == 160


def test_an_interval_shrinks_as_the_sample_nears_a_census():
    true, detected = TRUE[:18], MODELS["blind in half"][:18]
    for seed in range(50):
        samples = (draw(detected, count, seed) for count in (10, 17))
        (_, low, high), (_, later_low, later_high) = (
            s.totals(detected, true[s.tiles]) for s in samples
        )
        assert (later_high - later_low).sum() < (high - low).sum()


def test_checking_every_tile_gives_the_exact_total():
    sample = draw(detected := MODELS["poor"], TILES + 5, 0)
    np.testing.assert_equal(sample.totals(detected, TRUE[sample.tiles]), [TRUE.sum(0)] * 3)


def test_a_sample_without_objects_does_not_claim_that_there_are_none():
    sample = draw(nothing := MODELS["blind"], 40, 0)
    estimate, low, high = sample.totals(nothing, nothing[sample.tiles])
    # Single objects in this many tiles would be missed by 5 % of samples.
    hidden = max(n for n in range(TILES) if stats.hypergeom.pmf(0, TILES, n, 40) > 0.05)
    assert (estimate.tolist(), low.tolist()) == ([0, 0], [0, 0])
    assert (high >= hidden).all()
