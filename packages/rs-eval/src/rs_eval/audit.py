"""Counting objects from a checked sample of tiles, whatever the quality of the detector.

The tiles are drawn one after another, by unequal chances and without replacement, so a sample grows
without losing tiles. The total is the detector's count, corrected by its
errors in the sample, as in prediction-powered inference. The interval treats missed and spurious
objects as two weighted counts of rare events, so it has a width even if the
sample shows no error at all.

Shapes: T tiles, S of them in the sample, K classes.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from rs_eval.calibration.evidence import Floats, Integers

_BY_AREA = 0.65  # This share of the sample ignores the detector, and so finds where it is blind.
# A small sample understates the spread of clustered objects, so this is above the normal 1.645.
_Z = 2.05
_MOST_TRUST = 2
_LEAST_FALLIBILITY, _PRIOR_OBJECTS = 0.65, 10


class Totals(NamedTuple):
    """The estimated number of objects (K,) of each class, with its 90 % interval."""

    estimate: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class TileSample:
    """A random sample of tiles.

    Attributes:
        tiles: The index (S,) of each drawn tile, in the order of the draw.
        odds: The odds (T,) against each tile being drawn. That is how many unchecked tiles it
            stands for, if it is.
    """

    tiles: Integers
    odds: Floats

    @classmethod
    def draw(cls, expected: Floats, areas: Floats, count: int, seed: int) -> Self:
        """Draw `count` tiles, given the number of objects `expected` in each (T,) and its area.

        With the same seed, a larger sample starts with the tiles of a smaller one.
        """
        shares = _BY_AREA * areas / areas.sum()
        if (spread := np.sqrt(expected)).any():  # A count's error grows with its root.
            shares = shares + (1 - _BY_AREA) * spread / spread.sum()
        keys = np.random.default_rng(seed).exponential(size=len(shares)) / shares
        drawn, rest = np.split(np.argsort(keys), [count])
        if not len(rest):
            return cls(drawn, np.zeros(len(keys)))
        odds = 1 / np.expm1((shares * _typical_last_key(shares, count)).clip(max=30))
        # Making the drawn tiles stand for exactly the rest narrows the error in a dense scene.
        return cls(drawn, odds * shares[rest].sum() / (odds * shares)[drawn].sum())

    @property
    def weights(self) -> Floats:
        """How many tiles (S,) each drawn one stands for, counting itself."""
        return 1 + self.odds[self.tiles]

    def totals(self, detected: Floats, counted: Floats) -> Totals:
        """Return the totals, given the `detected` objects (T, K) and those `counted` (S, K)."""
        odds, certain = self.odds[self.tiles, None], counted.sum(0)
        if not odds.any():
            return Totals(certain, certain, certain)
        seen = detected[self.tiles]
        trust = _objects_per_detection(seen, counted, odds * (odds + 1))
        errors = counted - trust * seen
        estimate = certain + trust * (detected.sum(0) - seen.sum(0)) + (odds * errors).sum(0)

        # The next error may lie in a tile that nobody checked: a missed clump, or a false alarm.
        missed, false = errors.clip(min=0), (-errors).clip(min=0)
        fallibility = _fallibility(missed, counted, detected.any(0))
        of_errors, of_objects = _clump(np.abs(errors).ravel()), _clump(counted)
        # A detector that misses much may miss a whole clump of the larger kind.
        clump = np.where(
            fallibility < 1, np.sqrt(of_errors * of_objects), np.maximum(of_errors, of_objects)
        )
        unseen_miss = self.odds.mean() * clump * fallibility
        at_stake = self.odds @ detected / detected.sum(0).clip(min=1)
        unseen_alarm = at_stake * np.minimum(trust, 1) * _fallibility(false, seen, seen.any())
        fewer, more = _reach(missed, odds, unseen_miss)
        less_false, more_false = _reach(false, odds, unseen_alarm)
        low, high = estimate - np.hypot(fewer, more_false), estimate + np.hypot(more, less_false)
        return Totals(*(np.maximum(n, certain) for n in (estimate, np.floor(low), np.ceil(high))))


def _typical_last_key(shares: Floats, count: int) -> float:
    """Return the key under which `count` tiles are expected to fall, by Newton's method."""
    key = 0.0
    while (short := count + np.expm1(-shares * key).sum()) > 1e-6:
        key += short / (shares @ np.exp(-shares * key))
    return key


def _objects_per_detection(seen: Floats, counted: Floats, weights: Floats) -> Floats:
    """Return the factor (K,) on the detector's counts that leaves the least variance.

    It is near 0 for a detector that only guesses, and it starts from 1 for a class with few tiles.
    """
    prior = 4 * weights.mean()
    agreement, strength = (weights * seen * counted).sum(0), (weights * seen**2).sum(0)
    return np.minimum((agreement + prior) / (strength + prior), _MOST_TRUST)


def _fallibility(errors: Floats, chances: Floats, tested: Any) -> Floats:
    """Return how much of a further error (K,) to allow for, from `_LEAST_FALLIBILITY` to 1.

    That is less, the more `chances` to err the detector has passed. A class with few borrows the
    rate of all classes, unless the detector is not `tested` on it.
    """
    overall = np.where(tested, (errors.sum() + 1) / (chances.sum() + 1), 1)
    rate = (errors.sum(0) + _PRIOR_OBJECTS * overall) / (chances.sum(0) + _PRIOR_OBJECTS)
    return (3 * rate).clip(_LEAST_FALLIBILITY, 1)


def _clump(counts: Floats) -> Floats:
    """Return how many objects share a tile with a typical one, given the counts in each tile."""
    return (np.square(counts).sum(0) + 1) / (counts.sum(0) + 1)


def _reach(errors: Floats, odds: Floats, unseen: Floats) -> tuple[Floats, Floats]:
    """Return how far (K,) the unchecked tiles' `errors` may total below and above the estimate.

    The upper end allows for one more error than the sample showed, which would add `unseen`.
    """
    total, weighted = (odds * errors).sum(0), (odds + 1) * errors
    unchecked = odds / (odds + 1)
    variance = (unchecked * (weighted - total / unchecked.sum()) ** 2).sum(0)
    low = _gamma_quantile(total, variance, -_Z)
    high = _gamma_quantile(total + unseen, variance + unseen * (unseen + 1), _Z)
    return total - low, high - total


def _gamma_quantile(mean: Floats, variance: Floats, z: float) -> Floats:
    """Return a gamma distribution's value at the normal quantile `z`, by Wilson and Hilferty."""
    ninth = (variance / (9 * mean**2).clip(min=1e-12)).clip(max=1 / 3)
    return mean * (1 - ninth + z * np.sqrt(ninth)).clip(min=0) ** 3
