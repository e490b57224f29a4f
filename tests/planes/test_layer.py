"""Tests of the planes layer across updates, and alongside user layers."""

import os
import re
import shutil
from pathlib import Path

import geopandas
import numpy as np
import onnxruntime
import pytest
from rasterio.transform import Affine

import roofcl
from roofcl.models.model_file import read_graph
from roofcl.scene import predictor
from tests.cli_runner import run_cli
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    SIZE,
    make_footprint,
    make_texture,
    read_column,
    read_raster,
    replace_town_footprints,
    run_sql,
    write_footprints,
    write_raster,
)
from tiles import cells


def read_planes(path="roofs.gpkg"):
    return run_sql(
        path, "SELECT building_fid, azimuth, area, geom FROM buildings_planes ORDER BY 1, 4"
    )


def assert_planes_cover_footprints(path="roofs.gpkg"):
    dissolved = geopandas.read_file(path, layer="buildings_planes").dissolve("building_fid")
    roofs = geopandas.read_file(path, layer="buildings", fid_as_index=True)
    assert dissolved.index.tolist() == roofs.index.tolist()
    assert (dissolved.symmetric_difference(roofs).area < 0.01 * roofs.area).all()
    index_query = (
        "SELECT count(*) FROM rtree_buildings_planes_geom JOIN buildings_planes ON id = fid"
    )
    assert (
        run_sql(path, index_query)
        == run_sql(path, "SELECT count(*) FROM rtree_buildings_planes_geom")
        == [(len(read_planes(path)),)]
    )


def test_updates_maintain_planes_without_planes_option(model_with_decoder):
    assert read_graph(model_with_decoder)
    frame = geopandas.read_file("town.gpkg")
    replace_town_footprints(frame.iloc[2:])
    assert roofcl.predict(planes=True, align=False).planes == "buildings_planes"
    assert_planes_cover_footprints()
    run_sql("roofs.gpkg", "DELETE FROM buildings WHERE building = 9")
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'flat' WHERE building = 64")
    replace_town_footprints(frame.iloc[:60])
    roofcl.predict(align=False)
    assert_planes_cover_footprints()
    roofcl.predict("town.tif", "roofs.gpkg", output="next.gpkg", align=False)
    assert_planes_cover_footprints("next.gpkg")


def test_planes_include_alignment_shift(model_with_decoder):
    frame = geopandas.read_file("town.gpkg")
    replace_town_footprints(frame.set_geometry(frame.translate(4, -3)))
    roofcl.predict(planes=True)
    dissolved = geopandas.read_file("roofs.gpkg", layer="buildings_planes").dissolve("building_fid")
    assert dissolved.centroid.distance(frame.centroid, align=False).median() < 0.7


def test_resumed_run_matches_planes_from_stored_chips(model_with_decoder, monkeypatch):
    roofcl.predict(planes=True, output="stored.gpkg")
    monkeypatch.setattr(cells, "CELL_SIDE", 256)
    extract_chips, calls = predictor.extract_chips, []

    def extract_or_interrupt(cell):
        calls.append(cell)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return extract_chips(cell)

    monkeypatch.setattr(predictor, "extract_chips", extract_or_interrupt)
    arguments = ["predict", "town.tif", "town.gpkg", "--planes", "-o", "roofs.gpkg"]
    assert [run_cli(*arguments)[0] for _ in range(2)] == [130, 0]
    streamed, stored = (
        np.array([row[:3] for row in read_planes(path)], float)
        for path in ("roofs.gpkg", "stored.gpkg")
    )
    assert set(streamed[:, 0]) == set(range(1, 65))
    assert streamed[:, 2].sum() == pytest.approx(stored[:, 2].sum(), rel=1e-3)


def test_cluster_and_local_planes_are_equal(model_with_decoder):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "n_workers": 2}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        roofcl.predict("town.tif", "town.gpkg", planes=True, scheduler=cluster.scheduler_address)
    roofcl.predict("town.tif", "town.gpkg", planes=True, output="local.gpkg")
    assert len(read_planes()) >= 64 and read_planes() == read_planes("local.gpkg")


def test_unreadable_raster_preserves_existing_planes(model_with_decoder):
    pixels, transform = read_raster("town.tif")
    os.mkdir("sheets")
    write_raster("sheets/a.tif", pixels[:, :600], transform)
    write_raster("sheets/b.tif", pixels[:, 600:], transform * Affine.translation(600, 0))
    roofcl.predict("sheets", "town.gpkg", planes=True, align=False)
    Path("sheets/b.tif").write_bytes(b"II")
    assert roofcl.predict("sheets", "town.gpkg", align=False).statuses["unreadable"] > 20
    assert_planes_cover_footprints()


@pytest.mark.parametrize("path", ["town.gpkg", "roofs.gpkg"])
def test_user_layer_with_same_name_is_not_modified(path, model_with_decoder):
    if path == "roofs.gpkg":
        roofcl.predict(planes=True)
    geopandas.read_file("town.gpkg").iloc[:3].to_file(path, layer="buildings_planes")
    user_rows = run_sql(path, "SELECT * FROM buildings_planes")
    with pytest.raises(roofcl.RoofclError, match=r"buildings_planes.*Rename"):
        roofcl.predict(planes=True, overwrite=True)
    assert roofcl.predict().planes is None
    assert run_sql("roofs.gpkg", "SELECT * FROM buildings_planes") == user_rows


def test_custom_task_writes_planes_but_preserves_shape_task_results(model_with_decoder):
    run_sql("town.gpkg", "UPDATE buildings SET roof_type = iif(fid % 2, 'tin', 'tile')")
    roofcl.finetune(task="material", labels="roof_type", epochs=1)
    roofcl.predict(task="material", planes=True, align=False, output="alone.gpkg")
    assert_planes_cover_footprints("alone.gpkg")
    roofcl.predict(task="roof", planes=True, output="roofs.gpkg")
    before = read_column("roof_ridge"), read_column("roof_flat_share"), read_planes()
    roofcl.predict(task="material")
    assert (read_column("roof_ridge"), read_column("roof_flat_share"), read_planes()) == before
    assert all(
        re.fullmatch("#[0-9a-f]{6}", colour) for colour in read_column("roof_colour").values()
    )


def test_model_without_slopes_outputs_colours_and_rejects_planes(tiled, model):
    roofcl.predict(model=model)
    assert set(read_column("roof_ridge").values()) == {None} and all(
        read_column("roof_colour").values()
    )
    with pytest.raises(roofcl.RoofclError, match="cannot predict planes"):
        roofcl.predict(model=model, planes=True)
    with pytest.raises(roofcl.RoofclError, match="would not support --planes"):
        roofcl.run(
            "town.tif", "town.gpkg", planes=True, size=SIZE, labels="truth", **FAST_TRAINING_OPTIONS
        )


def test_finetuning_without_rendered_roofs_drops_slopes(tiled, tiny_pretrained_weights):
    roofcl.finetune(labels="truth", epochs=1, rendered_roofs=False)
    roofcl.predict()
    assert set(read_column("roof_flat_share").values()) == {None}


def test_export_and_report_include_planes(model_with_decoder):
    session, chips = onnxruntime.InferenceSession(roofcl.export()), roofcl.open_chips()
    inputs = {"chips": np.stack([chips[0], chips[1]]), "sides": chips.sides[:2]}
    [slopes] = session.run(["planes"], inputs)
    assert slopes.shape == (2, 10, SIZE // 6, SIZE // 6) and np.allclose(slopes.sum(axis=1), 1)
    shutil.move("town.tif", "gone.tif")
    assert 'id="planes"' in roofcl.report().read_text()


def test_cover_maps_yield_fractions_and_solar_area_per_plane(predict_with_mock):
    write_raster("roof.tif", make_texture())
    write_footprints("house.gpkg", [make_footprint(32, 32, 14, 10)], building=[1])
    predict_with_mock("gabled", "roof.tif", "house.gpkg", planes=True)
    query = "SELECT roof_visible_share, roof_solar_share FROM house"
    assert run_sql("roofs.gpkg", query) == [pytest.approx((0.8, 0.5), abs=1 / 16)]  # half a cell
    query = "SELECT round(azimuth / 180) % 2, solar_area / area FROM house_planes ORDER BY 1"
    (_, north), (_, south) = run_sql("roofs.gpkg", query)
    assert (north, south) == pytest.approx((0, 1), abs=0.02)
