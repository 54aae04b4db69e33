"""A report: one HTML page of text, tables and pictures, which needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image


@dataclass(frozen=True)
class Picture:
    """A picture with its caption, encoded so that a page can embed it."""

    caption: str
    data_url: str

    @classmethod
    def encoded(cls, caption: str, content: bytes, kind: str) -> Self:
        """Return the picture in an image file's bytes. `kind` is a MIME subtype, such as `png`."""
        return cls(caption, f"data:image/{kind};base64,{base64.b64encode(content).decode()}")

    @classmethod
    def photo(cls, caption: str, image: Image.Image | NDArray[np.uint8]) -> Self:
        """Return a Pillow image, or an 8-bit RGB array (H, W, 3), as a JPEG picture."""
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(content := io.BytesIO(), "jpeg", quality=85, subsampling=0)
        return cls.encoded(caption, content.getvalue(), "jpeg")


@dataclass(frozen=True)
class ReportSection:
    """A part of a report. The page shows its fields in this order, and leaves out empty ones."""

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()  # the first row is the heading
    figures: Sequence[Sequence[Picture]] = ()  # rows of pictures
    listing: str = ""  # preformatted text
    columns: int = 0  # A shorter row of pictures is padded to this many.

    @classmethod
    def gallery(cls, title: str, text: str, pictures: Sequence[Picture], columns: int) -> Self:
        """Return a section that shows the pictures in rows of `columns`."""
        rows = [pictures[n : n + columns] for n in range(0, len(pictures), columns)]
        return cls(title, text, figures=rows, columns=columns)


def write_report(
    path: Path,
    title: str,
    notes: Sequence[str],
    headline: Mapping[str, float],
    sections: Sequence[ReportSection],
    lead: Sequence[ReportSection] = (),
) -> None:
    """Write a report: a title, any `lead`, paragraphs of `notes`, `headline` figures, sections."""
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("rs_engine.reports"), autoescape=True)
    template = environment.get_template("report.html")
    page = template.render(
        title=title, notes=notes, headline=headline, sections=sections, lead=lead
    )
    path.write_text(page, encoding="utf-8", errors="replace")
