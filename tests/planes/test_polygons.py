"""Tests that planes are valid and partition their footprint, for any network output."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from roofcl.planes.polygons import find_planes
from roofcl.planes.slopes import Slopes
from tiles import framing, warp
from tiles.batch import ChipBatch


def sample_footprint(rng):
    """Return random wings, possibly with a courtyard, round end, detached part or tiny size."""
    wings = [
        shapely.box(*corner, *corner + rng.uniform(3, 14, 2))
        for corner in rng.uniform(-8, 4, (rng.integers(1, 5), 2))
    ]
    shape = shapely.union_all([*wings, *[shapely.Point(4, 4).buffer(5)] * (rng.random() < 0.2)])
    shape = shape - shapely.box(0, 0, 2.5, 2.5) if rng.random() < 0.3 else shape
    scale = rng.choice([0.15, 1, 1, 12])
    return shapely.affinity.rotate(shapely.affinity.scale(shape, scale, scale), rng.uniform(0, 180))


@given(
    st.integers(0, 10**6), st.sampled_from([0.3, 1, 3]), st.sampled_from(["rectified", "north-up"])
)
def test_planes_partition_footprint(seed, smoothness, kind):
    rng = np.random.default_rng(seed)
    footprints = np.array([sample_footprint(rng) for _ in range(6)])
    frames, footprint_sizes = framing.compute_frames(
        list(map(shapely.get_coordinates, footprints)), framing.ChipSpec(framing=kind)
    )
    pixels = rng.integers(0, 256, (6, 96, 96, 4), np.uint8)
    for chip, shape, frame in zip(pixels, footprints, frames, strict=True):
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
        unit_rings = (
            framing.to_unit_square(frame[None], ring, np.zeros(len(ring), int)) for ring in rings
        )
        warp.draw_mask(
            mask := np.zeros((96, 96), np.uint8),
            [warp.to_fixed_point(ring, 96) for ring in unit_rings],
        )
        chip[..., 3] = mask
    noise = gaussian_filter(rng.normal(size=(6, 10, 16, 16)), smoothness, axes=(2, 3))
    shapes = np.array(["", "flat", "gabled", "hipped", "skillion", "no_roof"])
    chips = ChipBatch(pixels, footprint_sizes, frames.astype("f4"))
    slopes = Slopes(
        chips,
        softmax(3 * noise / noise.std(), axis=1).astype("f4"),
        shapes,
        kind == "rectified",
        None,
    )

    planes = find_planes(slopes, footprints, align=True)
    assert set(planes.building_indices) == set(range(5)) and shapely.is_valid(planes.polygons).all()
    assert (shapely.get_type_id(planes.polygons) == shapely.GeometryType.POLYGON).all()
    for roof_index, shape in enumerate(footprints[:5]):
        shape = shapely.affinity.translate(shape, *planes.shifts[roof_index])
        roof_planes = planes.polygons[planes.building_indices == roof_index]
        assert shapely.coverage_is_valid(roof_planes)
        assert shapely.area(roof_planes).sum() == pytest.approx(shape.area, rel=0.01)
        assert (shapely.union_all(roof_planes) ^ shape).area < 0.01 * shape.area


@pytest.mark.parametrize("off", [(0, 0), (0.6, -0.3), (-0.2, 0.5)])
@pytest.mark.parametrize("is_attached", [False, True])
def test_planes_shift_onto_roof_but_not_onto_neighbour(off, is_attached):
    """The footprint is inside the eaves, `off` from the roof. Neighbours are east and west."""
    footprints = np.array([shapely.box(-7, -5, 7, 5)])
    frames, footprint_sizes = framing.compute_frames(
        [shapely.get_coordinates(footprints)], framing.ChipSpec()
    )
    x, y = np.tensordot(frames[0], [*(np.indices((96, 96))[::-1] + 0.5) / 96, np.ones((96, 96))], 1)
    target_mask = (abs(x - off[0]) < 7.3) & (abs(y - off[1]) < 5.3)
    roof_mask = abs(y - off[1]) < 5.3 if is_attached else target_mask
    pixels = np.dstack(
        [60 + 50 * roof_mask + 60 * target_mask] * 3 + [255 * ((abs(x) < 7) & (abs(y) < 5))]
    )
    roof_probability = roof_mask.reshape(16, 6, 16, 6).mean(axis=(1, 3))
    maps = np.zeros((1, 10, 16, 16), "f4")
    maps[0, :2] = 1 - roof_probability, roof_probability
    chips = ChipBatch(pixels[None].astype(np.uint8), footprint_sizes, frames.astype("f4"))
    planes = find_planes(
        Slopes(chips, maps, np.array(["flat"]), True, None), footprints, align=True
    )
    centroid = shapely.get_coordinates(planes.polygons[0].centroid)[0]
    assert centroid == pytest.approx([off[0] * (not is_attached), off[1]], abs=0.15)
