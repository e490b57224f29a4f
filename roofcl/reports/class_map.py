"""The report's map of the output's buildings, coloured by class."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import shapely
from matplotlib import path as paths
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch

from footprints.columns import TaskColumns
from footprints.labels import make_class_key
from roofcl.data.samplers import subsample_rows
from roofcl.options import InputOptions
from roofcl.reports.charts import create_figure, encode_png
from roofcl.scene.buildings import Buildings
from tiles.outlines import Outlines

_MAX_BUILDINGS = 40_000  # more would not be visible
_NO_CLASS_COLOUR = "#c4cad1"
_METRES_PER_DEGREE = 111_320
_WIDTH, _MAX_HEIGHT = 10, 7  # inches


def plot_class_map(output: Path, layer: str, task: str, colours: Mapping[str, str]) -> bytes | None:
    """Return a north-up PNG map of `layer`, or None if no building has a valid location."""
    buildings = Buildings(output, InputOptions(layer=layer))
    rows = subsample_rows(np.arange(len(buildings)), _MAX_BUILDINGS)
    polygons = shapely.orient_polygons(
        buildings.shapes.to_polygons()[rows]
    )  # so holes are not filled
    outlines = Outlines.from_polygons(polygons, buildings.crs)
    has_location = np.isfinite(outlines.lonlat).all(axis=1)
    if not has_location.any():
        return None
    outlines, classes = (
        outlines[has_location],
        buildings.read_text_column(TaskColumns(task).predicted)[rows[has_location]],
    )
    corners, rings, ring_building_indices = outlines.get_rings()
    building_indices = ring_building_indices[rings]
    corners += _project_to_metres(outlines.lonlat)[building_indices]
    codes = np.where(np.diff(rings, prepend=-1), paths.Path.MOVETO, paths.Path.LINETO)

    # Buildings outside the imagery may be far away, so exclude them from the extent.
    extent_corners = corners[classes[building_indices] != ""] if any(classes) else corners
    (west, south), (east, north) = extent_corners.min(axis=0), extent_corners.max(axis=0)
    height = np.clip(_WIDTH * (north - south) / (east - west), 2, _MAX_HEIGHT)
    figure, (axes,) = create_figure(1, _WIDTH, height)
    for name in sorted(set(classes)):
        class_mask, colour = (
            classes[building_indices] == name,
            colours.get(make_class_key(name), _NO_CLASS_COLOUR),
        )
        shape = paths.Path(corners[class_mask], codes[class_mask])
        axes.add_artist(PathPatch(shape, color=colour, linewidth=0.6))  # edges show tiny roofs
    margin = 0.03 * max(east - west, north - south)
    axes.set(xlim=(west - margin, east + margin), ylim=(south - 2 * margin, north + margin))
    axes.set_aspect("equal", anchor="W")
    axes.set_axis_off()
    _draw_scale_bar(axes, west, south - 1.5 * margin, (east - west) / 4)
    return encode_png(figure)


def _project_to_metres(lonlat: np.ndarray) -> np.ndarray:
    """Project `lonlat` to metres east and north of its first point."""
    degrees = (lonlat - lonlat[0] + 180) % 360 - 180
    return degrees * _METRES_PER_DEGREE * [np.cos(np.radians(np.median(lonlat[:, 1]))), 1]


def _draw_scale_bar(axes: Axes, x: float, y: float, max_length: float) -> None:
    power = 10 ** np.floor(np.log10(max_length))
    metres = max(step * power for step in (1, 2, 5) if step * power <= max_length)
    axes.plot([x, x + metres], [y, y], color="#1d2329", linewidth=2, solid_capstyle="butt")
    text = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    axes.annotate(text, (x + metres, y), (6, 0), textcoords="offset points", va="center")
