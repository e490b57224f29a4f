"""`--area` restricts a job to the buildings that intersect it."""

import re
import shutil
from pathlib import Path

import geopandas
import pandas as pd
import pyarrow.parquet as pq
import pytest
import shapely

import roofcl
from roofcl.options import InputOptions
from tests.cli_runner import run_cli
from tests.factories import CRS, SIZE, read_checks, read_column, set_check, write_footprints
from tests.footprints.city_models import write_citygml, write_multipatch

TRIANGLE = shapely.Polygon([(400_000, 6_030_000), (400_200, 6_030_000), (400_000, 6_029_800)])


def read_output_buildings(layer="a"):
    return sorted(read_column("1", layer=layer, key="CAST(building AS INTEGER)"))


def find_intersecting_buildings(frame, shape):
    return frame.building[frame.intersects(shape)].tolist()


WRITERS = {
    "a.gpkg": lambda frame: frame.to_file("a.gpkg"),
    "a.shp": lambda frame: write_multipatch(frame, "a.shp"),
    "a.fgb": lambda frame: frame.to_file("a.fgb"),
    "a.geojson": lambda frame: frame.to_crs(4326).to_file("a.geojson"),
    "a.parquet": lambda frame: frame.to_parquet(
        "a.parquet", write_covering_bbox=True, row_group_size=8
    ),
    "a.gml": lambda frame: write_citygml(frame, "a.gml"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_output_has_intersecting_buildings_with_original_fids(name, frame, town, model):
    WRITERS[name](frame)
    geopandas.GeoSeries([TRIANGLE], crs=CRS).to_crs(3857).to_file("area.shp")
    roofcl.predict(town.imagery, name, model=model, area="area.shp")
    assert 10 < len(
        read_output_buildings()
    ) < 50 and read_output_buildings() == find_intersecting_buildings(frame, TRIANGLE)
    roofcl.predict(town.imagery, name, model=model, output="all.gpkg")
    subset, all_buildings = (
        read_column("building", path, "a", "fid") for path in ("roofs.gpkg", "all.gpkg")
    )
    assert subset.items() <= all_buildings.items()


@pytest.mark.parametrize(
    "area", [TRIANGLE, geopandas.GeoDataFrame(geometry=[TRIANGLE], crs=CRS).to_crs(3857)]
)
def test_geometry_area_persists_across_steps(area, frame, town, model):
    roofcl.tile(town.imagery, town.footprints, size=SIZE, area=area)
    roofcl.predict(model=model)
    assert read_output_buildings("buildings") == find_intersecting_buildings(frame, TRIANGLE)


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326"])
def test_box_accepts_degrees_or_footprints_crs(crs, frame, town, model):
    frame = frame.to_crs(crs)
    box = tuple(frame[20:30].total_bounds)
    roofcl.predict(town.imagery, town.footprints, model=model, area=",".join(map(str, box)))
    assert read_output_buildings("buildings") == find_intersecting_buildings(
        frame, shapely.box(*box)
    )


def test_geoparquet_reads_only_intersecting_row_groups(frame, town, monkeypatch):
    WRITERS["a.parquet"](frame)
    groups_read, read_row_group = set(), pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile,
        "read_row_group",
        lambda file, n, *args: groups_read.add(n) or read_row_group(file, n, *args),
    )
    roofcl.tile(town.imagery, "a.parquet", size=SIZE, area=frame.centroid[20].buffer(1).bounds)
    assert groups_read == {2}


def test_workspace_stores_area_and_detects_changes(frame, town, model, monkeypatch):
    Path("job").mkdir()
    write_footprints("job/area.gpkg", [TRIANGLE])
    shutil.copy(town.footprints, "job/a.gpkg")
    roofcl.tile(
        town.imagery, "job/a.gpkg", size=SIZE, area="job/area.gpkg", workdir="job/roofcl-work"
    )
    monkeypatch.chdir(Path("job").rename("moved"))
    roofcl.predict(model=model)
    assert (
        read_output_buildings("buildings") == find_intersecting_buildings(frame, TRIANGLE)
        and not roofcl.status().out_of_date
    )

    set_check("dome", 1)
    write_footprints("area.gpkg", [TRIANGLE.envelope])
    assert "The chips" in roofcl.status().out_of_date[0]
    roofcl.predict(model=model)
    assert read_output_buildings("buildings") == find_intersecting_buildings(
        frame, TRIANGLE.envelope
    ) and read_checks() == {1: "dome"}


def test_area_is_rejected_when_input_is_output(predicted, town):
    with pytest.raises(roofcl.RoofclError, match=r"all of.*another -o"):
        predicted(town.imagery, "roofs.gpkg", area=TRIANGLE.bounds)
    predicted(town.imagery, "roofs.gpkg", area=TRIANGLE.bounds, output="part.gpkg")
    assert read_checks("part.gpkg") == read_checks() == {3: "dome", 4: "dome"}


def test_summary_suggests_area_when_most_buildings_are_outside(frame, town, model):
    distant_frames = [frame.set_geometry(frame.translate(east, 0)) for east in (-5000, 5000)]
    pd.concat([frame, *distant_frames]).to_file("a.gpkg")
    _, stdout, _ = run_cli("tile", town.imagery, "a.gpkg", "--size", SIZE)
    (box,) = re.findall(r"--area (\S+)", stdout)
    assert roofcl.predict(model=model).suggested_area == box
    exit_code, stdout, _ = run_cli("predict", "--model", model, "--area", box, "-o", "town.gpkg")
    assert exit_code == 0 and "Status: ok 64\n" in stdout and "--area" not in stdout


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-3.5,-1,2,4e0", (-3.5, -1, 2, 4)),
        ("[1, 2, 3, 4]", (1, 2, 3, 4)),
        ("1 2 3 4", (1, 2, 3, 4)),
        ("2024.gpkg", Path("2024.gpkg")),
    ],
)
def test_area_option_parses_boxes_and_paths(typed, meant):
    assert InputOptions.parse({"area": typed}).area == meant


@pytest.mark.parametrize(
    ("area", "cause"),
    [
        ("1,2,3", "four numbers"),
        ("9,51,8,52", "west < east and south < north"),
        ("54,7,55,8", "No feature of town.gpkg intersects the area 54,7,55,8"),
        ("none.gpkg", "none.gpkg does not exist"),
    ],
)
def test_invalid_area_is_rejected(area, cause, town):
    with pytest.raises(roofcl.RoofclError, match=cause):
        roofcl.tile(town.imagery, town.footprints, area=area)
