"""Test outputs with real QGIS and with GDAL's GeoPackage validator."""

import json
import os
import subprocess
from pathlib import Path

import geopandas
import pytest
import shapely

import roofcl
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, read_column, run_sql

SYSTEM_PYTHON = "/usr/bin/python3"
INJECTION_NAMES = ['it\'s "odd"; DROP TABLE buildings', "<b>&[% 6*7 %]", "=1+1"]


def require_system_module(module, package):
    if (
        not os.path.exists(SYSTEM_PYTHON)
        or subprocess.run([SYSTEM_PYTHON, "-c", f"import {module}"], capture_output=True).returncode
    ):
        pytest.skip(f"{SYSTEM_PYTHON} cannot import {module}: install Debian's {package}")


def test_qgis_renders_style_and_predict_preserves_its_edits(town, tmp_path):
    require_system_module("qgis.core", "python3-qgis and qgis-providers")
    layer, label_column = 'o\'dd "layer" <%>', 'the "kind" %'
    frame = geopandas.read_file(town.footprints)
    frame[label_column] = frame.truth.replace(
        dict(zip(["flat", "hipped", "pyramidal"], INJECTION_NAMES, strict=True))
    )
    frame.to_file("town.gpkg", layer=layer)
    roofcl.tile(town.imagery, "town.gpkg", size=SIZE)
    classes = roofcl.finetune(labels=label_column, **FAST_TRAINING_OPTIONS | {"epochs": 6}).classes
    roofcl.predict()
    table = layer.replace('"', '""')
    for building, name in enumerate(classes, 11):
        run_sql(
            "roofs.gpkg",
            f'UPDATE "{table}" SET roof_checked = ? WHERE building = ?',
            name,
            building,
        )
    updated_model = roofcl.finetune(classes="gabled=pitched", **FAST_TRAINING_OPTIONS).model

    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "HOME": str(tmp_path)}
    environment.pop("QT_QPA_PLATFORM_PLUGIN_PATH", None)
    session = [SYSTEM_PYTHON, Path(__file__).with_name("qgis_session.py"), "roofs.gpkg", layer]
    with subprocess.Popen(
        session, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as qgis:
        properties = json.loads(qgis.stdout.readline())
        rendered_classes = read_column("coalesce(roof_checked, roof_class)", layer=table)
        roofcl.predict(model=updated_model)
        assert json.loads(qgis.communicate("\n", timeout=60)[0]) is True
    roofcl.predict(model=updated_model)

    assert (
        [name for name in properties["categories"] if name]
        == classes
        == sorted([*INJECTION_NAMES, "gabled"])
    )
    pairs = {
        (rendered_classes[building], properties["colours"][str(building)])
        for building in range(2, 65)
    }
    assert len(pairs) == len({colour for _, colour in pairs} - {"#ffffff"}) == 4
    # The fill is translucent, so the white background shows through.
    assert all(min(bytes.fromhex(colour[1:])) > 170 for _, colour in pairs)
    managed_columns = [
        name for name in properties["table"] if name.startswith("roof_") and name != "roof_type"
    ]
    assert properties["table"][: len(managed_columns)] == managed_columns and managed_columns[
        :2
    ] == ["roof_checked", "roof_class"]
    assert {"building", "truth", label_column} < set(properties["table"])
    assert properties["widget"] == "ValueMap" and properties["choices"][1:] == [*classes, "unclear"]
    assert {"roof_class", "roof_p_=1+1"} <= set(
        properties["read_only"]
    ) and "roof_checked" not in properties["read_only"]
    assert properties["map_tip"].count("&#37;<br>") == 3 and "<b>" not in properties["map_tip"]
    assert all(
        line.split(": ")[1].removesuffix("&#37;").isdigit()
        for line in properties["map_tip"].split("<br>")
    )
    assert properties["review_rules"][0].startswith("review first")
    checks = read_column("roof_checked", layer=table)
    assert (checks[1], checks[2]) == ("saved before", "saved after")
    assert run_sql("roofs.gpkg", "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
def test_new_and_updated_outputs_pass_gdal_validator(name, town, model):
    require_system_module("osgeo_utils", "python3-gdal")
    frame = geopandas.read_file(town.footprints)
    modified_frame = frame.copy()
    modified_frame.loc[63, "geometry"] = shapely.force_3d(
        shapely.MultiPolygon(list(frame.geometry[62:])), 9
    )
    for subset in (frame.iloc[:60], frame.iloc[3:62], modified_frame.iloc[3:]):
        subset.to_file(name, **({"VERSION": "1.2"} if name == "a.gpkg" else {}))
        roofcl.predict(town.imagery, name, model=model)
        validator = [
            SYSTEM_PYTHON,
            "-m",
            "osgeo_utils.samples.validate_gpkg",
            "--extra",
            "roofs.gpkg",
        ]
        result = subprocess.run(validator, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
