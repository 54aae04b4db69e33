"""Rectangles of pixels, and covering a scene with them."""

from typing import NamedTuple


class Window(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y, self.bottom), slice(self.x, self.right)

    def times(self, scale: int) -> "Window":
        return Window._make(value * scale for value in self)

    def grown(self, margin: int, within: "Window") -> "Window":
        x, y = max(self.x - margin, within.x), max(self.y - margin, within.y)
        right, bottom = (
            min(self.right + margin, within.right),
            min(self.bottom + margin, within.bottom),
        )
        return Window(x, y, right - x, bottom - y)


def starts(length: int, size: int, overlap: int) -> list[int]:
    """Where windows begin along one side. The last is moved back to end at the edge."""
    last = max(length - size, 0)
    return [*range(0, last, size - overlap), last]


def grid(scene: Window, size: int, overlap: int) -> list[Window]:
    """Windows that cover `scene` row by row: `size` square, or smaller where the scene is."""
    width, height = min(size, scene.width), min(size, scene.height)
    return [
        Window(scene.x + x, scene.y + y, width, height)
        for y in starts(scene.height, size, overlap)
        for x in starts(scene.width, size, overlap)
    ]


def tiles(scene: Window, size: int) -> list[Window]:
    """Windows that cover `scene` row by row without overlap, so the last ones may be narrow."""
    return [
        Window(x, y, min(size, scene.right - x), min(size, scene.bottom - y))
        for y in range(scene.y, scene.bottom, size)
        for x in range(scene.x, scene.right, size)
    ]
