"""In-memory geometries passed to the Python API where the CLI takes a file path."""

from collections.abc import Mapping
from typing import Any

from roofcl.data.inputs import save_geodataframe
from roofcl.workspace.workspace import Workspace


def save_geometry_arguments(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keywords` with in-memory `area` and `labels_from` geometries replaced by paths.

    The geometries are saved in the workspace, where later steps read them.
    """
    saved = dict(keywords)
    for name in ("area", "labels_from"):
        if hasattr(type(value := keywords.get(name)), "__geo_interface__"):
            from geopandas import GeoDataFrame, GeoSeries  # training-only nodes lack GDAL

            if not isinstance(value, GeoDataFrame):
                value = GeoDataFrame(geometry=GeoSeries(value))
            saved[name] = save_geodataframe(
                value, Workspace(keywords["workdir"]).root / "inputs", name
            )
    return saved
