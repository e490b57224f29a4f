import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st

from tiles import framing
from tiles.framing import ChipSpec
from tiles.outlines import Outlines

point_clouds = st.integers(0, 10_000).map(
    lambda seed: (
        np.random.default_rng(seed).normal(size=(3 + seed % 9, 2))
        * [9, 4]
        @ make_rotation_matrix(seed)
    )
)


def make_rotation_matrix(angle):
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


@given(point_clouds, st.sampled_from(["rectified", "north-up"]))
def test_frame_contains_corners_with_margin_and_is_not_mirrored(corners, kind):
    frames, _ = framing.compute_frames([corners], ChipSpec(framing=kind))
    inside = framing.to_unit_square(frames, corners, np.zeros(len(corners), int))
    assert ((inside > 0.05) & (inside < 0.95)).all()
    assert np.linalg.det(frames[0, :, :2]) < 0  # image y points down, north points up


@given(point_clouds)
def test_rectangle_area_matches_shapely_and_length_is_first(corners):
    _, [[length, width]] = framing.compute_frames([corners], ChipSpec())
    expected = shapely.oriented_envelope(shapely.MultiPoint(corners))
    assert length * width == pytest.approx(expected.area, rel=1e-3, abs=1e-3)
    assert length > 0.98 * width


@given(st.floats(3, 40), st.sampled_from([1.0, 1.5]), st.integers(0, 359), st.integers(0, 3))
def test_frame_is_independent_of_corner_order(width, ratio, degrees, shift):
    assume(degrees % 45 != 11)
    box = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width * ratio, width]
    corners = box @ make_rotation_matrix(np.radians(degrees))
    frames, _ = framing.compute_frames([corners, np.roll(corners[::-1], shift, axis=0)], ChipSpec())
    np.testing.assert_allclose(frames[0], frames[1], atol=1e-3)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:2263", "EPSG:32618+5703"])
def test_ground_metres_match_geodesic_distances(crs):
    geod, origin = pyproj.Geod(ellps="WGS84"), (-74.0, 40.7)
    east, north = (
        geod.fwd(*origin, azimuth, metres)[:2] for azimuth, metres in ((90, 30), (0, 10))
    )
    project = pyproj.Transformer.from_crs(4326, pyproj.CRS(crs).to_2d(), always_xy=True).transform
    triangle = shapely.Polygon([project(*point) for point in (origin, east, north)])
    np.testing.assert_allclose(
        Outlines.from_polygons(np.array([triangle]), crs).extents, [[30, 10]], atol=0.01
    )
