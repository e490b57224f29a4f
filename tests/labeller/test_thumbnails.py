"""Thumbnails are north up with the true aspect ratio, whether from a chip or the imagery."""

import base64
import re

import cv2
import numpy as np
import pytest
import shapely

import roofcl
from tests.factories import make_footprint, write_footprints, write_raster


@pytest.mark.parametrize("source", ["chip", "imagery", "surroundings"])
def test_thumbnail_of_rotated_roof_is_north_up_and_to_scale(source, connect):
    pixels = np.full((400, 400, 3), (30, 30, 220), np.uint8)
    pixels[:200] = 220, 30, 30
    footprint = make_footprint(50, 50, length=30, width=8, degrees=60)
    write_raster("a.tif", pixels)
    write_footprints("a.gpkg", [footprint, make_footprint(20, 20)])
    roofcl.tile("a.tif", "a.gpkg", align=False)
    client = connect(weights="none")
    roof = client.get_roofs()[1]
    thumbnail = roof["picture"]
    if source != "chip":
        thumbnail = client.call_api("pictures", ids=[roof["id"]], large=source != "imagery")[
            roof["id"]
        ]

    corners = np.array(re.findall(r"([\d.]+) ([\d.]+)", thumbnail["outline"]), float)
    metres = (corners - 50) / 100 * thumbnail["metres"] * [1, -1] + footprint.centroid.coords[0]
    assert shapely.Polygon(metres).hausdorff_distance(footprint) < 0.8
    assert (thumbnail["metres"] > 70) == (source == "surroundings")
    content = np.frombuffer(base64.b64decode(thumbnail["image"].split(",")[1]), np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)
    middle, step = len(image) // 2, len(image) // 30
    assert [image[middle + direction * step, middle].argmax() for direction in (-1, 1)] == [0, 2]
