"""Tests that rendered roofs match their labels."""

import cv2
import numpy as np
import pytest

from roofcl.data.synthetic import RENDERED_SHAPES
from roofcl.rendering import chips as chip_renderer
from roofcl.rendering.camera import compute_radiance
from roofcl.rendering.chips import LABEL_MAP_SIZE, render_chip
from roofcl.rendering.coverings import sample_covering
from roofcl.rendering.plans.buildings import generate_building
from roofcl.rendering.plans.footprint import compute_bounding_box, compute_union_outline
from roofcl.rendering.plans.wings import Wing
from roofcl.rendering.plot import BEARING_COUNT, FLAT_SLOPE, NO_SLOPE
from roofcl.rendering.roofing import render_roof
from roofcl.rendering.solar import add_solar_panels
from roofcl.rendering.surface import OCCLUDER, PANEL, Surface
from roofcl.shapes import UNKNOWN
from tiles.batch import ChipBatch
from tiles.framing import ChipSpec

X, Y = np.meshgrid(np.linspace(-7, 7, 141), np.linspace(-5, 5, 101))


def render_chips(shape, count, spec=None):
    return [render_chip(shape, seed, spec or ChipSpec()) for seed in range(count)]


def make_batch(chips):
    return ChipBatch.without_frames(
        np.stack([chip.pixels for chip in chips]), np.ones((len(chips), 2))
    )


@pytest.mark.parametrize("shape", RENDERED_SHAPES)
def test_rendered_chips_are_seeded_varied_and_framed(shape):
    chips = make_batch(render_chips(shape, 20))
    np.testing.assert_array_equal(chips.pixels[0], render_chip(shape, 0, ChipSpec()).pixels)
    assert len(np.unique(chips.colours.mean(axis=(1, 2, 3)))) == 20
    masks = chips.footprint_masks
    assert not masks[:, [0, -1]].any() and not masks[:, :, [0, -1]].any()
    assert (masks.mean(axis=(1, 2)) > 0.1).all()


@pytest.mark.parametrize("spec", [ChipSpec(32), ChipSpec(224, "north-up")])
def test_render_chip_supports_any_size_and_framing(spec):
    for shape in RENDERED_SHAPES:
        assert make_batch(render_chips(shape, 3, spec)).pixels.shape == (3, spec.size, spec.size, 4)


def test_wing_geometry_matches_shape():
    expected = {"gabled": 14, "half-hipped": 9, "hipped": 4, "mansard": 4, "pyramidal": 0}
    rises = {shape: Wing(shape, 14, 10, 3, 1.0).compute_rise(X, Y) for shape in expected}
    ridge_lengths = {shape: np.ptp(X[rise > rise.max() - 1e-6]) for shape, rise in rises.items()}
    assert ridge_lengths == pytest.approx(expected)
    slopes = np.diff(rises["mansard"][:51, 70])
    assert slopes[0] > 3 * slopes[-1] > 0
    np.testing.assert_allclose(
        np.diff(Wing("skillion", 14, 10, 3, 0.2).compute_rise(X, Y), axis=0), 0.02
    )


@pytest.mark.parametrize("shape", ["flat", "gabled", "hipped"])
def test_main_roof_determines_class_regardless_of_annexes(shape):
    rng = np.random.default_rng(0)
    buildings = [generate_building(shape, rng, "annexed") for _ in range(50)]
    assert {building.main_wing.shape for building in buildings} == {shape}
    assert len({roof[0].shape for building in buildings for roof in building.annexes}) > 1
    for building in buildings:
        pitched = [wing for [wing] in building.annexes if wing.shape in ("gabled", "hipped")]
        assert all(wing.area < building.main_wing.area for wing in pitched)


def test_pyramidal_slopes_point_away_from_centre():
    coordinates = np.arange(LABEL_MAP_SIZE) - LABEL_MAP_SIZE / 2
    outward = np.arctan2(coordinates[:, None], coordinates)
    slopes = np.stack([chip.label_maps[0] for chip in render_chips("pyramidal", 20)]).astype(float)
    downhill = (slopes - FLAT_SLOPE - 1) * 2 * np.pi / BEARING_COUNT
    assert np.median(np.cos(downhill - outward)[slopes > FLAT_SLOPE]) > 0.8


def test_slope_codes_mark_flat_roofs_and_open_ground():
    centres = np.stack([chip.label_maps[0][24:40, 24:40] for chip in render_chips("flat", 20)])
    assert (centres == FLAT_SLOPE).mean() > 0.8
    assert all((chip.label_maps[0] == NO_SLOPE).all() for chip in render_chips("no_roof", 5))


def test_acquisition_and_dormers_are_independent_of_shape(monkeypatch):
    acquisitions = []
    monkeypatch.setattr(
        chip_renderer,
        "compute_radiance",
        lambda *arguments: acquisitions.append(arguments[1]) or compute_radiance(*arguments),
    )
    for shape in ("flat", "gabled", "mansard"):
        render_chips(shape, 10)
    assert len(acquisitions) == 30  # no chip was rejected and rendered again
    rng = np.random.default_rng(0)
    for building_type in ("house", "tenement"):
        hipped, mansard = (
            np.mean([generate_building(shape, rng, building_type).has_dormers for _ in range(300)])
            for shape in ("hipped", "mansard")
        )
        assert mansard < 2.2 * hipped  # dormers need a steep roof, which a mansard always has


@pytest.mark.parametrize("shape", ["flat", "gabled", "hipped"])
def test_only_occluded_roofs_are_labelled_unknown(shape, monkeypatch):
    monkeypatch.setattr(chip_renderer, "_CLOUD_PROBABILITY", 1)
    roofs = render_chips(shape, 50)
    occluded = np.array([(roof.label_maps[1] == OCCLUDER).mean() for roof in roofs])
    is_unknown = np.array([roof.shape == UNKNOWN for roof in roofs])
    assert 0.4 < is_unknown[occluded > 0.95].mean() < 1
    assert (occluded < 0.2).any() and not is_unknown[occluded < 0.2].any()


@pytest.mark.parametrize("shape", ["flat", "gabled", "hipped"])
def test_panel_labels_are_inside_roof_and_match_changed_pixels(shape):
    rng, wing = np.random.default_rng(0), Wing(shape, 14, 10, 3, 0.7 * (shape != "flat"))
    for _ in range(10):
        surface = Surface((-9, -7, 9, 7), 0.1, rng)
        render_roof(surface, [wing], sample_covering(shape, "house", rng))
        before = surface.colour.copy()
        add_solar_panels(surface, [wing])
        is_panel, is_changed = (
            surface.part_codes == PANEL,
            abs(surface.colour - before).sum(2) > 1e-3,
        )
        assert is_panel.any() and surface.rasterise_polygon(wing.corners)[is_panel].all()
        assert (is_panel & is_changed).sum() > 0.8 * (is_panel | is_changed).sum()


def test_missing_pixels_are_marked_and_filled_uniformly():
    chips = make_batch(render_chips("skillion", 100))
    incomplete_indices = np.flatnonzero(chips.missing_masks.any(axis=(1, 2)))
    assert 0 < len(incomplete_indices) < 15
    assert all(
        not np.ptp(chips.colours[row][chips.missing_masks[row]], axis=0).any()
        for row in incomplete_indices
    )


def test_union_outline_and_bounding_box_have_expected_areas():
    polygons = [Wing("flat", 10, 4, 3).corners, Wing("flat", 4, 10, 3).corners]
    [box] = compute_bounding_box(polygons, np.pi / 4)
    areas = [
        cv2.contourArea(ring.astype(np.float32)) for ring in (compute_union_outline(polygons), box)
    ]
    assert areas == pytest.approx([64, 98], rel=0.02)
