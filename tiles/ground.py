"""Convert coordinates in any CRS to ground metres.

Degrees are anisotropic, Web Mercator distorts scale, and some CRSs use feet. Around one building,
however, each CRS is an affine transform of the ground, which three points determine.
"""

from functools import lru_cache

import numpy as np
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from tiles.errors import TilesError

LONLAT = "EPSG:4326"
_ELLIPSOID = Geod(ellps="WGS84")


@lru_cache(maxsize=64)
def parse_crs(text: str) -> CRS:
    try:
        crs = CRS.from_user_input(text).to_2d()
    except ProjError:
        raise TilesError(
            f'"{text[:80]}" is not a CRS. Expected a code such as EPSG:25832.'
        ) from None
    if not (crs.is_projected or crs.is_geographic):
        raise TilesError(
            f'The CRS "{crs.name}" is neither projected nor geographic. '
            "Specify the correct CRS with --raster-crs or --footprints-crs."
        )
    return crs


@lru_cache(maxsize=64)
def format_crs(text: str) -> str:
    crs = parse_crs(text)
    return ":".join(crs.to_authority() or [crs.name])


def reproject(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """Return `points` (..., 2) in the CRS `target`; NaN where the transformation fails."""
    if parse_crs(source) == parse_crs(target):
        return points
    transformed = np.stack(
        _get_transformer(source, target).transform(points[..., 0], points[..., 1]), -1
    )
    return np.where(np.isfinite(transformed), transformed, np.nan)


def get_reprojection_accuracy(point: np.ndarray, source: str, target: str) -> float:
    """Return the reprojection accuracy at `point` in metres; NaN if PROJ ignores a datum shift."""
    operation = _get_transformer(source, target)
    if operation.accuracy < 0:  # PROJ selects one of several operations by location
        operation.transform(*point)
        operation = operation.get_last_used_operation()
    return operation.accuracy if operation.accuracy >= 0 else np.nan


def linearise_crs(points: np.ndarray, crs: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the lon/lat of `points` (n, 2), and the Jacobians from `crs` to ground metres."""
    step = 1e-5 if parse_crs(crs).is_geographic else 1.0
    lonlat = reproject(points[:, None] + [[0, 0], [step, 0], [0, step]], crs, LONLAT)
    lonlat = np.where(abs(lonlat[..., 1:]) < 90, lonlat, np.nan)
    angles = np.radians((lonlat[:, 1:] - lonlat[:, :1] + 180) % 360 - 180)
    latitude = np.radians(lonlat[:, 0, 1])
    flattening = 1 - _ELLIPSOID.es * np.sin(latitude) ** 2
    east = _ELLIPSOID.a * np.cos(latitude) / np.sqrt(flattening)
    north = _ELLIPSOID.a * (1 - _ELLIPSOID.es) / flattening**1.5
    return lonlat[:, 0], (angles * np.stack([east, north], axis=1)[:, None]).swapaxes(1, 2) / step


def to_geocentric(lonlat: np.ndarray) -> np.ndarray:
    """Return geocentric positions (n, 3) in metres on a sphere, for computing distances."""
    longitude, latitude = np.radians(lonlat).T
    cos_latitude = np.cos(latitude)
    return _ELLIPSOID.a * np.stack(
        [cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude)], 1
    )


@lru_cache(maxsize=64)
def _get_transformer(source: str, target: str) -> Transformer:
    try:
        return Transformer.from_crs(parse_crs(source), parse_crs(target), always_xy=True)
    except ProjError:
        raise TilesError(
            f"No coordinate transformation exists from {format_crs(source)} to "
            f"{format_crs(target)}. Check both CRSs, and override the wrong one with --raster-crs "
            "or --footprints-crs."
        ) from None
