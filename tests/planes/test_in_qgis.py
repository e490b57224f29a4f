"""Tests of the planes layer in QGIS and with GDAL's validator."""

import json
import os
import subprocess

import roofcl
from footprints.colours import COMPASS_COLOURS, FLAT_COLOUR
from tests.factories import run_sql
from tests.footprints.test_qgis import SYSTEM_PYTHON, require_system_module

QGIS_SCRIPT = """
import json
from qgis.core import *
application = QgsApplication([], False)
application.initQgis()
layer = QgsVectorLayer("roofs.gpkg|layername=buildings_planes", "planes", "ogr")
renderer, context = layer.renderer(), QgsRenderContext()
renderer.startRender(context, layer.fields())
colours = []
for plane in layer.getFeatures(QgsFeatureRequest(layer.extent())):
    context.expressionContext().setFeature(plane)
    colours.append([plane.id(), renderer.symbolForFeature(plane, context).color().name()])
renderer.stopRender(context)
print(json.dumps(sorted(colours)), flush=True)
"""


def test_planes_layer_is_valid_and_styled_by_azimuth(model_with_decoder, tmp_path):
    require_system_module("qgis.core, osgeo_utils", "python3-qgis, qgis-providers and python3-gdal")
    for _ in range(2):
        roofcl.predict(planes=True)
    validator = [SYSTEM_PYTHON, "-m", "osgeo_utils.samples.validate_gpkg", "--extra", "roofs.gpkg"]
    result = subprocess.run(validator, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

    expected = {
        0: "north",
        22: "north",
        23: "north-east",
        180.5: "south",
        290: "west",
        340: "north",
    }
    for fid, azimuth in enumerate([*expected, None], 1):
        run_sql("roofs.gpkg", "UPDATE buildings_planes SET azimuth = ? WHERE fid = ?", azimuth, fid)
    environment = {
        "QT_QPA_PLATFORM": "offscreen",
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
    }
    stdout = subprocess.run(
        [SYSTEM_PYTHON, "-c", QGIS_SCRIPT], capture_output=True, env=environment
    ).stdout
    colours = [colour for _, colour in json.loads(stdout)]
    assert colours[:7] == [*map(COMPASS_COLOURS.get, expected.values()), FLAT_COLOUR]
    assert [(len(colours),)] == run_sql("roofs.gpkg", "SELECT count(*) FROM buildings_planes")
