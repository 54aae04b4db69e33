"""X-AnyLabeling: a label file for each image, in which that tool corrects the detections."""

from pathlib import Path

from rs_boxes import to_corners
from rs_imagery.datasets.labels.anylabeling import anylabeling_text
from rs_imagery.files.tables import rounded
from rs_imagery.results.interface import ImageFormat, ImageResult


def write(path: Path, result: ImageResult) -> None:
    """Write each detection as a rotated box or a point, with its score."""
    named = zip(result.names, rounded(result.scores), strict=True)
    fields = [{"label": name, "score": score, "difficult": False} for name, score in named]
    image, corners = result.path.name if result.path else "", to_corners(result.boxes)
    text = anylabeling_text(image, result.size, corners, fields, result.points)
    path.write_text(text + "\n", "utf-8", errors="replace")


# That tool looks for exactly this suffix, so a folder cannot have the format `json` too.
FORMAT = ImageFormat(".json", write)
