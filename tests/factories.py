"""Create input files for tests, and read outputs without roofcl."""

import os
import sqlite3
from contextlib import closing, contextmanager
from unittest import mock

import geopandas
import numpy as np
import rasterio
import shapely
from rasterio.transform import Affine

import roofcl
from roofcl import progress
from roofcl.data.labels import read_labels
from roofcl.options import LabelOptions
from roofcl.steps.sync import extend_and_sync_chips
from roofcl.workspace.workspace import Workspace

SIZE = 48
FAST_TRAINING_OPTIONS = {"weights": "none", "epochs": 1, "rendered_roofs": False, "device": "cpu"}
CRS = "EPSG:25832"
WEST, NORTH = 500_000.0, 5_700_000.0  # on the central meridian, where grid north is true north


def make_transform(pixel=0.25):
    return Affine(pixel, 0, WEST, 0, -pixel, NORTH)


def write_raster(path, pixels, transform=None, crs=CRS, driver="GTiff", tags=None, **options):
    """Write `pixels` (height, width, bands) to `path`, and return `path`."""
    height, width, count = pixels.shape
    layout = {"width": width, "height": height, "count": count, "dtype": pixels.dtype}
    with rasterio.open(
        path, "w", driver, crs=crs, transform=transform or make_transform(), **layout, **options
    ) as file:
        if tags:
            file.colorinterp = [rasterio.enums.ColorInterp[tag] for tag in tags]
        file.write(pixels.transpose(2, 0, 1))
    return path


def read_raster(path):
    with rasterio.open(path) as file:
        return file.read().transpose(1, 2, 0), file.transform


def make_footprint(east, south, length=12.0, width=8.0, degrees=0.0):
    """Return a rectangle centred `east` and `south` metres from (WEST, NORTH)."""
    x, y = WEST + east, NORTH - south
    box = shapely.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
    return shapely.affinity.rotate(box, degrees)


def write_footprints(path, polygons, crs=CRS, **columns):
    geopandas.GeoDataFrame(columns, geometry=list(polygons), crs=crs).to_file(path)
    return path


def make_texture(height=256, width=256):
    return np.random.default_rng(0).integers(40, 216, (height, width, 3), dtype=np.uint8)


def tile_and_read_chips(imagery, footprints, **options):
    """Run `tile`, and return all chips as one integer array."""
    roofcl.tile(imagery, footprints, **options)
    chips = roofcl.open_chips(options.get("workdir"))
    return np.stack([chips[index] for index in range(len(chips))]).astype(int)


def tile_and_read_statuses(imagery, footprints, **options):
    from tiles.status import get_status_names

    roofcl.tile(imagery, footprints, **options)
    return get_status_names(roofcl.open_chips().read_statuses()).tolist()


def connect_geopackage(path):
    """Open `path` with stubs for the SQL functions that a GeoPackage's triggers call."""
    db = sqlite3.connect(path, isolation_level=None)
    for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
        db.create_function(f"ST_{name}", 1, lambda blob: 0)
    return db


def run_sql(path, query, *values):
    with closing(connect_geopackage(path)) as db:
        return db.execute(query, values).fetchall()


def read_column(name, path="roofs.gpkg", layer="buildings", key="building"):
    return dict(run_sql(path, f'SELECT {key}, {name} FROM "{layer}"'))


def assert_same_classes(actual, path):
    """Assert that `actual` equals `roof_class` in `path`, except for two low-confidence roofs.

    Rounding a footprint's coordinates can change the class of such a roof.
    """
    classes, confidences = (read_column(name, path) for name in ("roof_class", "roof_confidence"))
    assert actual.keys() == classes.keys()
    changed = [confidences[key] for key in classes if actual[key] != classes[key]]
    assert len(changed) <= 2 and max(changed, default=0) < 0.6


def read_checks(path="roofs.gpkg"):
    return {building: text for building, text in read_column("roof_checked", path).items() if text}


def replace_town_footprints(frame):
    os.remove("town.gpkg")
    frame.to_file("town.gpkg", layer="buildings", index=False)


def set_check(text, *buildings, path="roofs.gpkg", task="roof", layer="buildings"):
    for building in buildings:
        run_sql(path, f'UPDATE "{layer}" SET {task}_checked = ? WHERE building = ?', text, building)


def read_training_checks(**options):
    """Return each checked building's training class, or None if its check gives no class."""
    label_options = LabelOptions.parse(options)
    chips = extend_and_sync_chips(Workspace(), label_options)
    with mock.patch("roofcl.data.labels.MIN_LABELS_PER_CLASS", 1):
        labels = read_labels(chips, label_options)
    names, buildings = [*labels.classes, None], chips.read_text_column("building")
    return {int(buildings[row]): names[labels.targets[row]] for row in labels.checked.nonzero()[0]}


@contextmanager
def capture_messages():
    """Yield a list that collects roofcl's messages to the user."""
    messages = []
    reporter = progress.ProgressReporter()
    reporter.log_message = messages.append
    with progress.use_reporter(reporter):
        yield messages
