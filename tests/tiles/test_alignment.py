"""Chips are extracted at the roof positions, and weak evidence causes no shift."""

import cv2
import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import roofcl
from roofcl.scene import alignment
from tests.cli_runner import run_cli
from tests.factories import (
    NORTH,
    SIZE,
    WEST,
    make_footprint,
    make_texture,
    make_transform,
    run_sql,
    tile_and_read_chips,
    tile_and_read_statuses,
    write_footprints,
    write_raster,
)
from tiles import cells
from tiles.alignment import estimation
from tiles.alignment.field import DisplacementField
from tiles.imagery.sheets import reader

SCENE_METRES = 340  # metres
ROOF_COUNT = 144


@pytest.fixture(scope="module")
def roofs():
    rng = np.random.default_rng(0)
    centres = (
        30
        + 25.5 * np.stack(np.divmod(np.arange(ROOF_COUNT), 12), 1)
        + rng.normal(0, 2, (ROOF_COUNT, 2))
    )
    return np.array(
        [make_footprint(*centre, *rng.uniform([9, 6, 0], [15, 9, 180])) for centre in centres]
    )


@pytest.fixture(scope="module")
def ortho(roofs, tmp_path_factory):
    """Return a raster of uniform roofs, lighter or darker than the textured ground."""
    rng = np.random.default_rng(1)
    pixels = cv2.resize(make_texture(170, 170) // 3 + 70, (4 * SCENE_METRES, 4 * SCENE_METRES))
    for roof in roofs:
        corners = (shapely.get_coordinates(roof) - [WEST, NORTH]) * [4, -4] - 0.5
        colour = (rng.choice([20, 190]) + rng.integers(0, 40, 3)).tolist()
        cv2.fillPoly(pixels, [np.rint(16 * corners).astype(np.int32)], colour, cv2.LINE_AA, 4)
    return write_raster(tmp_path_factory.mktemp("ortho") / "ortho.tif", pixels, tiled=True)


def make_varying_shifts(roofs):
    """Return shifts that vary from 3 to 8 m in length, and in direction, across the scene."""
    east, south = (
        (shapely.get_coordinates(shapely.centroid(roofs)) - [WEST, NORTH]) / SCENE_METRES
    ).T
    return (3 + 5 * east[:, None]) * np.stack([np.cos(south), np.sin(south)], axis=1)


def write_offset_footprints(roofs, shifts, name="off.gpkg", **options):
    """Write footprints whose roofs lie `shifts` metres east and north of them."""
    shifts = np.broadcast_to(shifts, (len(roofs), 2))
    shifted = [
        shapely.affinity.translate(roof, *-shift) for roof, shift in zip(roofs, shifts, strict=True)
    ]
    return write_footprints(name, shifted, **options)


def estimate_shifts(imagery, footprints, **options):
    roofcl.tile(imagery, footprints, **{"size": SIZE} | options)
    return roofcl.open_chips().shifts


def read_output_shifts(path="roofs.gpkg"):
    return np.array(run_sql(path, "SELECT roof_shift_x, roof_shift_y FROM off ORDER BY fid"), float)


def test_varying_shift_is_estimated_reported_and_corrected(ortho, roofs):
    expected = tile_and_read_chips(
        ortho, write_offset_footprints(roofs, (0, 0), "fit.gpkg"), size=SIZE
    )
    result = roofcl.status().tile
    assert result.aligned and not result.shifted and not roofcl.open_chips().shifts.any()

    footprints = write_offset_footprints(roofs, make_varying_shifts(roofs))
    assert abs(tile_and_read_chips(ortho, footprints, size=SIZE) - expected).mean() < 3
    assert abs(roofcl.open_chips().shifts - make_varying_shifts(roofs)).max() < 0.3
    centres = roofcl.open_chips().take(np.arange(ROOF_COUNT)).frames @ [0.5, 0.5, 1]
    assert abs(centres - make_varying_shifts(roofs)).max() < 0.3
    assert (
        "144 roof(s) are offset from their footprints, typically by 5.5 m" in run_cli("status")[1]
    )
    assert "144 of them have been shifted, typically by 5.5 m" in roofcl.report().read_text()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=6)
@given(st.floats(1.5, 12), st.floats(0, 6.28), st.sampled_from(["EPSG:25832", "EPSG:4326"]))
def test_shift_within_search_radius_is_estimated_in_metres(ortho, roofs, length, angle, crs):
    shift = length * np.array([np.cos(angle), np.sin(angle)])
    footprints = geopandas.read_file(write_offset_footprints(roofs[:48], shift)).to_crs(crs)
    assert abs(estimate_shifts(ortho, footprints) - shift).max() < 0.25


def test_tile_and_predict_shifts_match_across_samples_and_cell_sizes(
    ortho, roofs, model, monkeypatch
):
    expected = make_varying_shifts(roofs)
    expected[::20] += [2.5, -2]
    footprints = write_offset_footprints(roofs, expected)
    tiled = estimate_shifts(ortho, footprints)
    roofcl.predict(model=model)
    np.testing.assert_array_equal(read_output_shifts(), tiled)
    monkeypatch.setattr(cells, "CELL_SIDE", 300)
    streamed = roofcl.predict(ortho, footprints, model=model, output="streamed.gpkg")
    np.testing.assert_array_equal(read_output_shifts("streamed.gpkg"), tiled)
    assert (
        streamed.shifted == ROOF_COUNT
        and streamed.typical_shift == roofcl.status().tile.typical_shift
    )
    sampled = estimate_shifts(ortho, footprints, sample=9)
    np.testing.assert_array_equal(sampled, tiled[roofcl.open_chips().fids - 1])
    assert run_sql("roofs.gpkg", "SELECT geom FROM off") == run_sql(
        footprints, "SELECT geom FROM off"
    )


def test_dask_cluster_gives_same_shifts(ortho, roofs):
    distributed = pytest.importorskip("distributed")
    footprints = write_offset_footprints(roofs, make_varying_shifts(roofs))
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "n_workers": 2}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        cluster_shifts = estimate_shifts(ortho, footprints, scheduler=cluster.scheduler_address)
    assert not roofcl.tile(ortho, footprints, size=SIZE, align=False).reused
    np.testing.assert_array_equal(cluster_shifts, estimate_shifts(ortho, footprints))


def test_shifts_are_independent_of_footprint_order(ortho, roofs):
    forwards = estimate_shifts(ortho, write_offset_footprints(roofs, make_varying_shifts(roofs)))
    backwards = estimate_shifts(
        ortho,
        write_offset_footprints(roofs[::-1], make_varying_shifts(roofs)[::-1], "reversed.gpkg"),
    )
    np.testing.assert_array_equal(forwards, backwards[::-1])


def test_leaning_buildings_are_shifted_individually(ortho, roofs):
    expected = np.zeros((ROOF_COUNT, 2))
    expected[::12] = 2.4, 2.0
    actual = estimate_shifts(ortho, write_offset_footprints(roofs, expected))
    assert not actual[~expected.any(axis=1)].any()
    assert np.mean(abs(actual - expected)[::12].max(axis=1) < 0.3) > 0.8


def test_independently_offset_footprints_are_aligned(ortho, roofs):
    angles = np.random.default_rng(2).uniform(0, 7, ROOF_COUNT)
    expected = 3.5 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert (
        np.mean(
            abs(estimate_shifts(ortho, write_offset_footprints(roofs, expected)) - expected).max(
                axis=1
            )
            < 0.3
        )
        > 0.7
    )


def test_aligned_footprints_need_only_initial_sample(ortho, roofs, monkeypatch):
    map_counts, original_map = [], alignment.map_unordered

    def count_maps(function, jobs, **options):
        for index, maps in original_map(function, jobs, **options):
            map_counts.append(len(maps))
            yield index, maps

    monkeypatch.setattr(alignment, "map_unordered", count_maps)
    monkeypatch.setattr(estimation, "_INITIAL_SITE_COUNT_RANGE", (3, 3))
    assert (
        roofcl.tile(ortho, write_offset_footprints(roofs, (0, 0))).aligned and sum(map_counts) == 36
    )


@pytest.mark.parametrize("shift", [(5, 3), (40, 31)])
def test_weak_evidence_causes_no_shift_and_no_error(shift, ortho, roofs):
    few_roofs, duplicates, boxes = (
        roofs[50:57],
        np.repeat(roofs[50:57], 20),
        shapely.envelope(roofs),
    )
    for index, footprints in enumerate((few_roofs, duplicates, boxes)):
        result = roofcl.tile(
            ortho, write_offset_footprints(footprints, shift, f"{index}.gpkg"), size=SIZE
        )
        assert result.chips and not result.aligned and not result.shifted


def test_unalignable_footprints_fail_without_no_align(ortho, roofs, model):
    footprints = write_offset_footprints(roofs, (120, -118))
    for step in (["tile"], ["predict", "--model", model]):
        code, _, error = run_cli(*step, ortho, footprints)
        assert code == 1 and all(word in error for word in ("do not align", "datum", "--no-align"))
        assert run_cli(*step, ortho, footprints, "--no-align")[0] == 0
    roofcl.predict(model=model)  # its chip size differs, so it re-extracts with `tile`'s options
    assert set(np.nan_to_num(read_output_shifts(), nan=9).ravel()) == {0, 9}


def test_missing_datum_error_mentions_proj_accuracy(ortho, roofs):
    footprints = geopandas.GeoDataFrame(geometry=roofs, crs="EPSG:25832").to_crs("EPSG:31467")
    no_datum = "+proj=tmerc +lon_0=9 +x_0=3500000 +ellps=bessel"
    with pytest.raises(roofcl.RoofclError, match=r"no datum shift.*accuracy.*--footprints-crs"):
        roofcl.tile(ortho, footprints, footprints_crs=no_datum)


def test_blank_imagery_raises_error(roofs):
    blank = write_raster("grey.tif", np.full((680, 680, 3), 140, np.uint8), make_transform(0.5))
    with pytest.raises(roofcl.RoofclError, match=r"grey\.tif is blank.*--no-align"):
        roofcl.tile(blank, write_offset_footprints(roofs, (0, 0)))


def test_contact_sheet_shows_outlines_before_and_after_shift(ortho, roofs):
    def get_outline_masks(shift):
        sheet = cv2.imread(
            roofcl.tile(ortho, write_offset_footprints(roofs, shift)).contact_sheet
        ).astype(int)
        yellow = sheet[20:270, :, 1] - sheet[20:270, :, 0] > 70
        return yellow[:, :290], yellow[:, 294:584]

    for shift, should_match in (((0, 0), True), ((6, 0), False)):
        before, after = get_outline_masks(shift)
        assert before.sum() > 300 and ((before & after).sum() > 0.7 * before.sum()) == should_match
    shifted = before[:, :-30] & after[:, 30:]  # 6 m east, at 5 pixels per metre
    assert shifted.sum() > 0.7 * before[:, :-30].sum()


@pytest.mark.parametrize(
    "name", ["banepa", "caribbean", "cologne", "detmold", "enschede", "suburb", "zanzibar"]
)
def test_aligned_real_footprints_are_rarely_shifted(name, scenes):
    shifts = estimate_shifts(next((scenes / name).glob("ortho*")), scenes / name / "buildings.gpkg")
    lengths = np.hypot(*shifts.T)
    assert np.mean(lengths > 0) < 0.01 and np.sum(lengths > 2) <= 1


def test_field_preserves_seam_and_smooths_noise():
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 1000, (400, 3)) * [1, 1, 0]
    expected = np.where(positions[:, :1] > 500, [6.0, 0], [0, -2.0])
    actual = DisplacementField.fit(
        positions, expected + rng.normal(0, 0.4, expected.shape)
    ).interpolate(positions)
    assert np.abs(actual - expected).mean() < 0.15


def test_coarse_imagery_marks_small_roofs_too_small():
    footprints = write_footprints(
        "two.gpkg", [make_footprint(30, 30, 16, 11), make_footprint(80, 80, 40, 30)]
    )
    for pixel, expected in ((0.6, ["ok", "ok"]), (2, ["too_small", "ok"])):
        assert (
            tile_and_read_statuses(
                write_raster("a.tif", make_texture(), make_transform(pixel)), footprints
            )
            == expected
        )


@pytest.mark.parametrize("metres", [0.2, 0.1, 0.05])
@pytest.mark.parametrize("layout", [{}, {"compress": "jpeg", "photometric": "ycbcr"}])
def test_downsampled_high_resolution_imagery_gives_same_shift(ortho, roofs, metres, layout):
    with rasterio.open(ortho) as file:
        pixels = file.read(window=((0, 480), (0, 480))).transpose(1, 2, 0)
    upsampled = cv2.resize(pixels, None, fx=0.25 / metres, fy=0.25 / metres)
    upsampled = write_raster("fine.tif", upsampled, make_transform(metres), tiled=True, **layout)
    inside = shapely.within(roofs, shapely.box(WEST, NORTH - 120, WEST + 120, NORTH))
    assert (
        abs(
            estimate_shifts(upsampled, write_offset_footprints(roofs[inside], (4.3, -2.1)))
            - [4.3, -2.1]
        ).max()
        < 0.15
    )


def test_alignment_and_extraction_share_raster_handle(ortho, roofs, monkeypatch):
    opened, open_raster = [], reader.open_raster

    def record_open(*arguments, **options):
        opened.append((handle := open_raster(*arguments, **options)).thing)
        return handle

    monkeypatch.setattr(reader, "open_raster", record_open)
    roofcl.tile(ortho, write_offset_footprints(roofs, (3, 0)), size=SIZE)
    assert len(opened) == 2  # the second open is for the contact sheet
    assert all(dataset.closed for dataset in opened)
