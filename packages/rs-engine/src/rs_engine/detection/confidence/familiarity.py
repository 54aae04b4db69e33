"""Telling whether imagery is like that on which a model was calibrated.

Three signals measure how strange a window is: the distance of its appearance from the usual one,
and two that come from all the detections of its image, namely their doubt and their sizes. Each is
measured against its range on the calibration images, and the three are added. An image that is far
coarser than those is unfamiliar in any case. docs/background/calibration.md gives the reasons.

Shapes: W windows, D values in an appearance, N detections, K classes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_engine.detection.inference.appearance import Appearance, Survey

Floats = NDArray[np.float64]
Row = tuple[float, ...]

ENOUGH_FAMILIAR = 0.95
"""An image's counts have intervals if at least this share of its area is familiar."""

_KEPT_IMAGES = 0.95  # The share of new images like the calibration's that keep their intervals.
_LEAST_LIMIT, _FEW_IMAGES = 1.5, 10  # The limit is higher where few images show what is usual.
_LEAST_RANGES = (0.1, 0.05, 0.25)  # of the three signals
_MOST_COARSER = 2
_SLIVER = 0.1  # A window with a smaller share of data shows the edge of that, and not its look.
_FAINT = 0.02  # Detections whose probabilities add up to less than this show nothing.
_PRIOR_OBJECTS, _PRIOR_SPREAD = 5, 0.3  # for the log of a class's sizes
_FOLDS = 5
NO_DATA, NOTHING_FOUND = "it has no data", "the model finds nothing there, so it may be blind to it"
_CAUSES = (
    "its colours and textures differ from those that the model knows",
    "the model is less sure of what it sees there than it was in calibration",
    "the objects that the model finds there have unusual sizes",
)


@dataclass(frozen=True)
class UsualAppearance:
    """A Gaussian that is fitted to the appearances of some windows.

    Attributes:
        mean: Their mean (D,).
        axes: Rows (D, D) along which they vary independently, each with a variance of 1.
        within: The variance (D,) between the cells of one window, along each axis.
        cells: Their typical number of cells. The mean of fewer cells is allowed to vary more.
    """

    mean: Row
    axes: tuple[Row, ...]
    within: Row
    cells: float

    def __post_init__(self) -> None:
        if {len(self.axes), len(self.within), *map(len, self.axes)} != {len(self.mean)}:
            raise ValueError("the summary of its imagery has rows of unequal length")

    @classmethod
    def fit(cls, windows: Sequence[Appearance]) -> Self:
        """Return the Gaussian of one or more windows."""
        means = np.array([window.mean.numpy() for window in windows], float)
        deviations = np.concatenate([window.deviations.numpy() for window in windows], dtype=float)
        centre, few = means.mean(0), 1 / len(means)
        unit = np.sqrt(means.var(0) + few * np.square(deviations).mean(0)) + 1e-3
        between, within = (x.T @ x / len(x) for x in ((means - centre) / unit, deviations / unit))
        # Few windows leave most directions unexplored, so their cells and a ridge fill in.
        between += (0.02 + few) * within + (0.003 + few) * np.eye(len(unit))
        whitening = np.linalg.inv(np.linalg.cholesky(between))
        variances, turn = np.linalg.eigh(whitening @ within @ whitening.T)
        axes = tuple(map(_stored, turn.T @ whitening / unit))
        cells = float(np.median([window.cells for window in windows]))
        return cls(_stored(centre), axes, _stored(variances.clip(min=0)), cells)

    def distances(self, windows: Sequence[Appearance | None]) -> Floats:
        """Return the log of each window's mean squared distance (W,). It is infinite for None."""
        distances = np.full(len(windows), np.inf)
        if seen := {number: window for number, window in enumerate(windows) if window}:
            mean, axes, within = self._arrays
            along = (np.array([window.mean.numpy() for window in seen.values()]) - mean) @ axes.T
            fewer = [max(1 / window.cells - 1 / self.cells, 0) for window in seen.values()]
            distances[list(seen)] = np.log(
                (along**2 / (1 + np.outer(fewer, within))).mean(1) + 1e-9
            )
        return distances

    @cached_property
    def _arrays(self) -> list[Floats]:
        return [np.array(values) for values in (self.mean, self.axes, self.within)]


class Verdict(NamedTuple):
    """How familiar one scene is.

    Attributes:
        share: The share of its searched area that is familiar.
        unfamiliar: The left, top, right and bottom (M, 4) of each region that is not, in pixels.
        cause: The main reason for those, as a clause.
    """

    share: float
    unfamiliar: Floats
    cause: str = ""

    def covers(self, points: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Return which of the points (N, 2) lie in no unfamiliar region."""
        covered = np.full(len(points), self.share > 0)
        if self.share and len(self.unfamiliar):
            regions = shapely.STRtree(shapely.box(*self.unfamiliar.T))
            covered[regions.query(shapely.points(points))[0]] = False
        return covered


@dataclass(frozen=True)
class Familiarity:
    """A summary of the imagery that a model knows, with the limit past which a window is strange.

    Attributes:
        appearance: The usual appearance of a window.
        sizes: The mean and the spread of the log of each class's size, in the network's pixels. A
            class that the calibration images did not show has None.
        coarsest: The largest pixel of the calibration images in metres, if they all state one.
        medians: The median of each of the three signals on the calibration images.
        ranges: How far their 90th percentiles lie above those.
        limit: The most that the signals of a familiar window add up to, in units of those ranges.
    """

    appearance: UsualAppearance
    sizes: tuple[tuple[float, float] | None, ...]
    coarsest: float | None
    medians: tuple[float, float, float] = (0, 0, 0)
    ranges: tuple[float, float, float] = (1, 1, 1)
    limit: float = 0

    @classmethod
    def fit(
        cls,
        surveys: Sequence[Survey],
        probabilities: Sequence[Floats],
        classes: int,
        appearance: UsualAppearance | None,
    ) -> Self:
        """Return the summary for calibration images, given their detections' `probabilities`.

        `appearance` is that of other images of the same kind, such as the training images. Without
        it, the appearance is fitted to these, and each is measured against a fit to the others.
        """
        pairs = [(s, p) for s, p in zip(surveys, probabilities, strict=True) if any(s.appearances)]
        gsds = [survey.gsd or math.inf for survey, _ in pairs]
        coarsest = max(gsds) if max(gsds) < math.inf else None
        windows = [list(filter(None, survey.appearances)) for survey, _ in pairs]
        distances = [appearance.distances(w) for w in windows] if appearance else _held_out(windows)
        appearance = appearance or UsualAppearance.fit([w for scene in windows for w in scene])
        summary = cls(appearance, _usual_sizes(pairs, classes), coarsest)

        signals = [summary._signals(*pair, d) for pair, d in zip(pairs, distances, strict=True)]
        medians, high = np.quantile(np.concatenate(signals), [0.5, 0.9], axis=0)
        ranges = np.maximum(high - medians, _LEAST_RANGES)
        summary = replace(summary, medians=tuple(medians.tolist()), ranges=tuple(ranges.tolist()))
        strangest = sorted(
            np.quantile(summary._excess(scene).sum(1), ENOUGH_FAMILIAR, method="higher")
            for scene in signals
        )
        rank = min(math.ceil(_KEPT_IMAGES * (len(strangest) + 1)), len(strangest))
        least = _LEAST_LIMIT * (1 + _FEW_IMAGES / len(strangest))
        # The slack keeps the image that set the limit within it, on any device.
        return replace(summary, limit=max(1.01 * float(strangest[rank - 1]), least))

    def judge(
        self, survey: Survey, probabilities: Floats, area: shapely.Geometry = None
    ) -> Verdict:
        """Return how familiar a scene or an `area` of it is, given its detections' chances."""
        regions = survey.regions.double().numpy()
        boxes = shapely.box(*regions.T)
        areas = shapely.area(boxes if area is None else shapely.intersection(boxes, area))
        with_data = np.array([window.with_data if window else 1 for window in survey.appearances])
        areas *= with_data
        if not areas.any():
            return Verdict(0, regions[:0], NO_DATA)
        if survey.gsd and self.coarsest and survey.gsd > _MOST_COARSER * self.coarsest:
            sizes = (
                f"{survey.gsd:.3g} m, and those of calibration were {self.coarsest:.3g} m at most"
            )
            return Verdict(0, regions[areas > 0], f"its pixels are {sizes}")
        distances = self.appearance.distances(survey.appearances)
        distances[with_data < _SLIVER] = -np.inf
        excess = self._excess(self._signals(survey, probabilities, distances))
        strange = (excess.sum(1) > self.limit) & (areas > 0)
        share = round(float(areas[~strange].sum() / areas.sum()), 4)
        cause = _CAUSES[excess[strange].sum(0).argmax()] if strange.any() else ""
        if cause == _CAUSES[1] and not (probabilities > 0.5).any():
            cause = NOTHING_FOUND
        return Verdict(share, regions[strange], cause)

    def resembles(self, surveys: Sequence[Survey]) -> bool:
        """Return whether the typical window of these scenes has an appearance that is usual."""
        windows = [window for survey in surveys for window in survey.appearances if window]
        typical = np.median(self.appearance.distances(windows))
        return bool(typical <= self.medians[0] + self.ranges[0] / 2)

    def _signals(self, survey: Survey, probabilities: Floats, distances: Floats) -> Floats:
        """Return the three signals (W, 3) of the windows that are at these `distances`."""
        doubt = 1 - np.square(probabilities).sum() / (probabilities.sum() + _FAINT)
        usual = np.array([size or (np.nan, 1) for size in self.sizes])[survey.labels.numpy()]
        departures = np.abs(_log_sizes(survey) - usual[:, 0]) / usual[:, 1]
        weights = survey.scores.double().numpy() ** 2 * np.isfinite(departures)
        odd_sizes = np.nansum(weights * departures) / (weights.sum() + _FAINT)
        return np.column_stack(np.broadcast_arrays(distances, doubt, odd_sizes))

    def _excess(self, signals: Floats) -> Floats:
        return ((signals - self.medians) / self.ranges).clip(min=0)


def _held_out(scenes: Sequence[Sequence[Appearance]]) -> list[Floats]:
    """Return the distances of each scene's windows, from a Gaussian that did not see them."""
    windows = [window for scene in scenes for window in scene]
    lengths = list(map(len, scenes))
    owners = np.repeat(range(len(scenes)), lengths) if len(scenes) > 1 else np.arange(len(windows))
    distances = np.zeros(len(windows))
    for fold in np.unique(folds := owners % _FOLDS):
        if others := [windows[n] for n in np.flatnonzero(folds != fold)]:
            held_out = [windows[n] for n in np.flatnonzero(folds == fold)]
            distances[folds == fold] = UsualAppearance.fit(others).distances(held_out)
    return np.split(distances, np.cumsum(lengths)[:-1])


def _usual_sizes(
    scenes: Sequence[tuple[Survey, Floats]], classes: int
) -> tuple[tuple[float, float] | None, ...]:
    """Return the mean and the spread of the log size of each class's likely detections."""
    columns = zip(*((s.labels.numpy(), _log_sizes(s), p) for s, p in scenes), strict=True)
    labels, sizes, chances = map(np.concatenate, columns)

    def usual(seen: Floats) -> tuple[float, float] | None:
        if not len(seen):
            return None
        squares = len(seen) * seen.var() + _PRIOR_OBJECTS * _PRIOR_SPREAD**2
        return float(seen.mean()), math.sqrt(squares / (len(seen) + _PRIOR_OBJECTS))

    return tuple(usual(sizes[(labels == label) & (chances > 0.5)]) for label in range(classes))


def _log_sizes(survey: Survey) -> Floats:
    """Return the log of each detection's √area (N,), in the network's pixels."""
    areas = survey.boxes[:, 2:4].double().prod(1).numpy() * survey.scale**2
    return np.log(areas.clip(min=1e-6)) / 2


def _stored(values: Floats) -> Row:
    """Return the values to five digits, which keeps the model file small."""
    return tuple(float(f"{value:.5g}") for value in values)
