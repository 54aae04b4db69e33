"""How the objects in the demo scenes are painted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL.ImageDraw import ImageDraw

Colour = tuple[int, ...]


@dataclass(frozen=True)
class Brush:
    """Paints in a box's frame, in which its sides lie at ±1 along (u) and across (v) it."""

    pen: ImageDraw
    box: Sequence[float]
    zoom: int

    def polygon(self, points: Sequence[tuple[float, float]], colour: Colour) -> None:
        """Fill the polygon with these corners (u, v)."""
        x, y, w, h, angle = self.box
        turn = complex(math.cos(angle), math.sin(angle))
        placed = [(complex(x, y) + complex(u * w, v * h) / 2 * turn) * self.zoom for u, v in points]
        self.pen.polygon([(point.real, point.imag) for point in placed], colour)

    def mirrored(self, half: Sequence[tuple[float, float]], colour: Colour) -> None:
        """Fill a shape that is symmetric about the box's long axis, given one half of it."""
        self.polygon([*half, *((u, -v) for u, v in reversed(half))], colour)

    def rectangle(self, colour: Colour, start: float = -1, end: float = 1, side: float = 1) -> None:
        """Fill the rectangle from `start` to `end` along the box, and ±`side` across it."""
        self.mirrored([(start, side), (end, side)], colour)


@dataclass(frozen=True)
class Shape:
    """One kind of object: how it is painted, the range of its sizes, and how it is grouped."""

    paint: Callable[[Brush, Generator], None]
    length: tuple[float, float]  # shortest and longest, in pixels
    aspect: tuple[float, float]  # least and most length over width
    groups: tuple[int, int]  # fewest and most groups tried in a scene
    block: tuple[int, int] = (1, 1)  # most rows and columns in a group
    floats: bool = False  # whether it lies on water
    labelled: bool = True


def _vary(colour: Colour, random: Generator, by: int = 20) -> Colour:
    return tuple(np.clip(np.array(colour) + random.integers(-by, by + 1, 3), 0, 255).tolist())


def _plane(brush: Brush, random: Generator) -> None:
    colour = _vary((225, 228, 232), random, 12)
    brush.mirrored([(0.3, 0.1), (-0.25, 1), (-0.42, 1), (-0.15, 0.1)], colour)
    brush.mirrored([(-0.68, 0.05), (-0.9, 0.38), (-1, 0.38), (-0.93, 0.05)], colour)
    brush.mirrored([(1, 0.02), (0.8, 0.12), (-0.6, 0.12), (-1, 0.03)], _vary(colour, random))


def _court(brush: Brush, random: Generator) -> None:
    surface = _vary([(60, 130, 95), (170, 85, 60), (70, 100, 165)][random.integers(3)], random)
    brush.rectangle(surface)
    brush.rectangle((235, 235, 235), -0.9, 0.9, 0.82)
    brush.rectangle(surface, -0.86, -0.02, 0.74)
    brush.rectangle(surface, 0.02, 0.86, 0.74)


def _ship(brush: Brush, random: Generator) -> None:
    hull = [(1, 0), (0.8, 0.6), (0.45, 1), (-0.95, 1), (-1, 0.7)]
    brush.mirrored(hull, _vary((205, 200, 195), random, 35))
    brush.rectangle(_vary((140, 90, 75), random, 45), -0.4, 0.5, 0.6)
    brush.rectangle((245, 245, 245), -0.8, -0.5, 0.7)


def _vehicle(brush: Brush, random: Generator) -> None:
    body = _vary([(225, 225, 225), (190, 45, 40), (50, 80, 185)][random.integers(3)], random, 30)
    brush.rectangle(body)
    brush.rectangle((25, 30, 40), -0.65, 0.5, 0.8)
    brush.rectangle(body, -0.42, 0.15, 0.8)


def _house(brush: Brush, random: Generator) -> None:
    roof = _vary([(165, 90, 70), (175, 175, 175), (85, 90, 105)][random.integers(3)], random)
    brush.rectangle(roof)
    brush.polygon([(-1, 0), (1, 0), (1, 1), (-1, 1)], tuple(int(value * 0.8) for value in roof))


def _tree(brush: Brush, random: Generator) -> None:
    turns = np.linspace(0, 2 * math.pi, 12, endpoint=False)
    crown = np.exp(1j * turns) * random.uniform(0.7, 1, len(turns))
    brush.polygon([(point.real, point.imag) for point in crown], _vary((40, 72, 40), random, 10))


def _jetty(brush: Brush, random: Generator) -> None:
    brush.rectangle(_vary((160, 145, 120), random))


SHAPES = {
    "plane": Shape(_plane, (40, 84), (1.05, 1.2), (1, 3), (1, 3)),
    "court": Shape(_court, (48, 90), (1.8, 2.2), (1, 2), (1, 3)),
    "ship": Shape(_ship, (34, 100), (3.2, 5), (5, 12), (1, 6), floats=True),
    "vehicle": Shape(_vehicle, (22, 32), (2, 2.4), (2, 4), (2, 9)),
    "house": Shape(_house, (20, 60), (1.1, 2.2), (4, 9), (1, 3), labelled=False),
    "tree": Shape(_tree, (10, 26), (1, 1.2), (8, 20), (2, 2), labelled=False),
    "jetty": Shape(_jetty, (30, 90), (6, 12), (2, 6), floats=True, labelled=False),
}
