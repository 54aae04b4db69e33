"""What the map formats share: each box's outline, and its size and bearing on the ground."""

import numpy as np

from rs_imagery.files.tables import Fields
from rs_imagery.geo.georeference import Georeference, Points


def ground_fields(corners: Points, georeference: Georeference, fields: Fields) -> Fields:
    """Return `fields` with each box's size and bearing, and with lengths in metres, not pixels.

    `corners` (N, 4, 2) are in pixels. The bearing is that of the longer side, in degrees clockwise
    from true north, and is under 180.
    """
    centres = corners.mean(1)
    spans = (corners[:, [1, 3]] - corners[:, :1]).transpose(1, 0, 2)
    sides = georeference.ground_steps(centres - spans / 2, centres + spans / 2)  # (2, N, 2)
    lengths = np.linalg.norm(sides, axis=2)
    east, north = np.where((lengths[0] >= lengths[1])[:, None], sides[0], sides[1]).T
    steps = (georeference.ground_steps(centres, centres + step) for step in np.eye(2))
    gsd = np.maximum(*(np.linalg.norm(step, axis=1) for step in steps))
    measures = {
        "length_m": lengths.max(0).round(3),
        "width_m": lengths.min(0).round(3),
        "bearing": np.degrees(np.arctan2(east, north)).round(2) % 180,
    }
    for name, values in fields.items():
        if name.endswith("_px") and f"{name.removesuffix('_px')}_m" not in fields:
            metres = (gsd * np.array(values, float)).round(6)
            measures[f"{name.removesuffix('_px')}_m"] = np.where(np.isnan(metres), None, metres)
    kept = {name: values for name, values in fields.items() if not name.endswith("_px")}
    return kept | {name: values.tolist() for name, values in measures.items()}


def rings(corners: Points) -> Points:
    """Return corners (N, 4, 2) on a map as closed, counter-clockwise rings (N, 5, 2)."""
    (ax, ay), (bx, by) = (corners[:, 2] - corners[:, 0]).T, (corners[:, 3] - corners[:, 1]).T
    ordered = np.where((ax * by < ay * bx)[:, None, None], corners[:, ::-1], corners)
    return ordered[:, [0, 1, 2, 3, 0]]
