"""Tests on real scenes and other projects' sample files, located through ROOFCL_SCENES."""

import numpy as np
import pytest
import shapely
from rasterio.transform import from_bounds

import roofcl
from footprints.geopackage import connect_read_only
from roofcl.options import InputOptions
from roofcl.scene.buildings import Buildings
from tests.factories import FAST_TRAINING_OPTIONS, run_sql, write_footprints, write_raster
from tiles import ground
from tiles.errors import TilesError
from tiles.imagery.mosaic import open_mosaic


def test_banepa_scene_is_classified(scenes):
    roofcl.tile(scenes / "banepa/ortho.tif", scenes / "banepa/buildings.geojson", size=48)
    roofcl.finetune(labels="roof:material", **FAST_TRAINING_OPTIONS)
    result = roofcl.predict()
    assert result.buildings == 1466 and sum(result.classes.values()) == pytest.approx(1413, abs=5)


def test_output_preserves_all_cadastre_values(scenes, model):
    source = scenes / "formats/cadastre.gpkg"
    buildings = Buildings(source, InputOptions(layer="pand"))
    x, y = np.nanmedian(buildings.outlines.centroids, axis=0)
    pixels = np.full((1000, 1000, 3), 99, np.uint8)
    write_raster(
        "a.tif", pixels, from_bounds(x - 200, y - 200, x + 200, y + 200, 1000, 1000), buildings.crs
    )
    assert roofcl.predict("a.tif", source, layer="pand", model=model).statuses["ok"] > 0
    with connect_read_only(source) as db:
        for (table,) in db.execute("SELECT table_name FROM gpkg_contents").fetchall():
            names = [
                name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])
            ]
            query = "SELECT {} FROM {}".format(
                ", ".join(f'"{n}"' for n in names if n != "useAsDefault"), table
            )
            expected = db.execute(query).fetchall()
            assert run_sql("roofs.gpkg", query)[: len(expected)] == expected


def test_sample_files_are_tiled_or_rejected_with_a_cause(scenes, town):
    outcomes = {}
    for path in sorted((scenes / "formats").rglob("*")):
        try:
            if path.suffix == ".gpkg":
                outcomes[path.name] = roofcl.tile(town.imagery, path).statuses
            elif path.suffix in (".tif", ".jp2"):
                header = open_mosaic([str(path)]).headers[0]
                centre = header.corners.mean(axis=0, keepdims=True)
                metres_to_crs = np.linalg.inv(
                    np.nan_to_num(ground.linearise_crs(centre, header.crs)[1][0])
                    + 1e-12 * np.eye(2)
                )
                pixel_size = np.sqrt(
                    abs(
                        np.linalg.det(np.reshape(header.transform, (2, 3))[:, :2])
                        / np.linalg.det(metres_to_crs)
                    )
                )
                corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * min(900, 5 * pixel_size)
                roof = write_footprints(
                    "a.gpkg", [shapely.Polygon(centre + corners @ metres_to_crs.T)], header.crs
                )
                outcomes[path.name] = roofcl.tile(path, roof).statuses
        except (roofcl.RoofclError, TilesError) as error:
            outcomes[path.name] = str(error)
    print(*outcomes.items(), sep="\n")
    assert outcomes["cogeo.tif"] == outcomes["cog_rgba.tif"] == {"ok": 1}
    assert (
        "control points" in outcomes["cog_gcps_ovr.tif"] and "--raster-crs" in outcomes["rgb16.tif"]
    )
