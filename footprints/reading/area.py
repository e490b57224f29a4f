"""An area of interest, and filtering a layer by it."""

from dataclasses import dataclass

import numpy as np
import shapely
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from footprints.errors import FootprintsError
from footprints.reading.layer import LONLAT, Layer, LoadedLayer

_SEGMENT_COUNT = 100  # segments across an area, so that edges can curve when reprojected


@dataclass(frozen=True)
class Area:
    shape: shapely.Geometry
    crs: str | None
    name: str

    def to_crs(self, crs: str) -> shapely.Geometry:
        """Return the geometry of the area, reprojected to `crs`."""
        west, south, east, north = self.shape.bounds
        densified = shapely.segmentize(self.shape, max(east - west, north - south) / _SEGMENT_COUNT)
        (shape,) = reproject_geometries(np.array([densified]), self.crs, crs)
        if shape is None:
            raise FootprintsError(
                f"The area {self.name} is outside the valid range of the footprints' CRS. "
                "Check the area, or override the CRS with --footprints-crs."
            )
        return shapely.make_valid(shape)


def filter_by_area(layer: Layer, crs: str, area: Area) -> LoadedLayer:
    """Return the features of `layer` that intersect `area`, using its spatial index if any."""
    shape = area.to_crs(crs)
    candidates = layer.with_features(*layer.read_features(shape.bounds))
    shapely.prepare(shape)
    intersects_area = shapely.intersects(shape, candidates.read_shapes().to_geometries())
    if not intersects_area.any():
        raise FootprintsError(
            f"No feature of {layer.path.name} intersects the area {area.name}. Check --area: a box "
            "is west,south,east,north, in degrees of longitude and latitude or in the footprints' "
            "CRS."
        )
    return layer.with_features(
        candidates.fids[intersects_area], candidates.table.filter(intersects_area)
    )


def reproject_geometries(shapes: np.ndarray, source_crs: str | None, target_crs: str) -> np.ndarray:
    """Reproject `shapes` from `source_crs` to `target_crs`. Non-finite results become None.

    An undefined `source_crs` is taken as longitude and latitude if most coordinates are in that
    range, and otherwise as `target_crs`.
    """
    if source_crs is None or "Undefined" in source_crs[:40]:
        in_lonlat_range = (abs(shapely.get_coordinates(shapes)) <= (180, 90)).all(axis=1)
        source_crs = LONLAT if 2 * in_lonlat_range.sum() > len(in_lonlat_range) else target_crs
    try:
        transformer = Transformer.from_crs(
            CRS(source_crs).to_2d(), CRS(target_crs).to_2d(), always_xy=True
        )
    except ProjError:
        raise FootprintsError(
            f'No coordinate transformation exists from "{source_crs[:60]}" to "{target_crs[:60]}". '
            "Check both CRSs; expected a code such as EPSG:25832."
        ) from None
    transformed = shapely.transform(shapes, transformer.transform, interleaved=False)
    with np.errstate(invalid="ignore"):
        transformed[~np.isfinite(shapely.bounds(transformed)).all(axis=1)] = None
    return transformed
