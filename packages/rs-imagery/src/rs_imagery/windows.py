"""Rectangles of pixels, and ways to cover an image with them."""

from typing import NamedTuple


class Window(NamedTuple):
    """A rectangle of whole pixels, given by its top left corner and its size."""

    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        """The first column past the window."""
        return self.x + self.width

    @property
    def bottom(self) -> int:
        """The first row past the window."""
        return self.y + self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and the columns, for indexing an array (H, W, ...)."""
        return slice(self.y, self.bottom), slice(self.x, self.right)

    @property
    def is_empty(self) -> bool:
        """Whether the window has no pixels."""
        return self.width <= 0 or self.height <= 0

    def relative_to(self, outer: "Window") -> "Window":
        """Return the window in the coordinates of `outer`, whose corner becomes (0, 0)."""
        return self._replace(x=self.x - outer.x, y=self.y - outer.y)

    def times(self, scale: int) -> "Window":
        """Return the same window in an image that is `scale` times as large."""
        return Window._make(value * scale for value in self)

    def grown(self, margin: int, within: "Window") -> "Window":
        """Return the window with `margin` pixels added on every side, cut to `within`."""
        x, y = max(self.x - margin, within.x), max(self.y - margin, within.y)
        right = min(self.right + margin, within.right)
        bottom = min(self.bottom + margin, within.bottom)
        return Window(x, y, right - x, bottom - y)


def _starts(length: int, size: int, overlap: int) -> list[int]:
    """Return where windows begin along one side. The last is moved back to end at the edge."""
    last = max(length - size, 0)
    return [*range(0, last, size - overlap), last]


def grid(scene: Window, size: int, overlap: int) -> list[Window]:
    """Return overlapping windows that cover `scene` row by row.

    Each is `size` pixels square, or smaller where the scene itself is.
    """
    width, height = min(size, scene.width), min(size, scene.height)
    return [
        Window(scene.x + x, scene.y + y, width, height)
        for y in _starts(scene.height, size, overlap)
        for x in _starts(scene.width, size, overlap)
    ]


def tiles(scene: Window, size: int) -> list[Window]:
    """Return windows that cover `scene` row by row without overlap. The last may be narrow."""
    return [
        Window(x, y, min(size, scene.right - x), min(size, scene.bottom - y))
        for y in range(scene.y, scene.bottom, size)
        for x in range(scene.x, scene.right, size)
    ]
