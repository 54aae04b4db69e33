"""One HTML page that needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import jinja2
from PIL import Image


@dataclass(frozen=True)
class Picture:
    caption: str
    data_url: str

    @classmethod
    def encoded(cls, caption: str, content: bytes, kind: str) -> "Picture":
        return cls(caption, f"data:image/{kind};base64,{base64.b64encode(content).decode()}")

    @classmethod
    def photo(cls, caption: str, image: Image.Image) -> "Picture":
        content = io.BytesIO()
        image.save(content, "jpeg", quality=85, subsampling=0)
        return cls.encoded(caption, content.getvalue(), "jpeg")


@dataclass(frozen=True)
class ReportSection:
    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()  # the first row is the heading
    figures: Sequence[Sequence[Picture]] = ()  # rows of pictures
    listing: str = ""
    columns: int = 0  # A shorter row of pictures is padded to this many.

    @classmethod
    def gallery(cls, title: str, text: str, pictures: Sequence[Picture], columns: int) -> Self:
        rows = [pictures[n : n + columns] for n in range(0, len(pictures), columns)]
        return cls(title, text, figures=rows, columns=columns)


def write_report(
    path: Path,
    title: str,
    notes: Sequence[str],
    headline: Mapping[str, float],
    sections: Sequence[ReportSection],
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rs_engine.reports"), autoescape=True
    )
    page = environment.get_template("report.html").render(
        title=title, notes=notes, headline=headline, sections=sections
    )
    path.write_text(page, encoding="utf-8", errors="replace")
