"""The report's section on roof planes, which are recomputed for a sample of the chips."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely

from footprints.colours import COMPASS_COLOURS, FLAT_COLOUR
from roofcl.data.chips import Chips
from roofcl.data.samplers import subsample_rows
from roofcl.inference.loading import load_classifier
from roofcl.inference.predictions import classify_chips
from roofcl.models.model_file import read_model_info
from roofcl.planes.polygons import Planes, find_planes
from roofcl.reports import charts
from tiles.batch import ChipBatch
from tiles.contact_sheet import encode_jpeg, render_contact_sheet
from tiles.framing import invert_affine
from tiles.outlines import transform_geometries

_SAMPLE_SIZE, _THUMBNAIL_COUNT, _COLUMN_COUNT = 200, 16, 8
_THUMBNAIL_SIZE = 136
_SECTOR_COUNT = 16


@dataclass(frozen=True)
class PlanesSection:
    sampled: int
    flat_share: float
    picture: bytes
    rose: bytes


def build_planes_section(model: Path, stored_chips: Chips) -> PlanesSection | None:
    info = read_model_info(model)
    if not (info.has_decoder and info.spec == stored_chips.spec):
        return None
    chips = stored_chips.take(subsample_rows(np.arange(len(stored_chips)), _SAMPLE_SIZE))
    _, slopes = classify_chips(load_classifier(model.resolve(), info.origin, "cpu", False), chips)
    if slopes is None or not len(
        (planes := find_planes(slopes, _trace_footprints(chips))).building_indices
    ):
        return None
    areas, is_flat = shapely.area(planes.polygons), np.isnan(planes.azimuths)
    sectors = np.rint(planes.azimuths[~is_flat] / 360 * _SECTOR_COUNT).astype(int) % _SECTOR_COUNT
    area_fractions = np.bincount(sectors, areas[~is_flat], _SECTOR_COUNT) / areas.sum()
    rose = charts.plot_azimuth_histogram(
        area_fractions,
        [_get_azimuth_colour(360 * sector / _SECTOR_COUNT) for sector in range(_SECTOR_COUNT)],
    )
    return PlanesSection(
        len(chips), areas[is_flat].sum() / areas.sum(), _render_gallery(chips, planes), rose
    )


def _trace_footprints(chips: ChipBatch) -> np.ndarray:
    """Return footprint polygons traced from the masks, because a workspace stores no outlines."""
    traced = []
    for mask in chips.footprint_masks:
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        rings = [
            shapely.LinearRing(contour[:, 0] + 0.5) for contour in contours if len(contour) > 2
        ]
        polygon = shapely.build_area(shapely.node(shapely.GeometryCollection(rings)))
        traced.append(shapely.box(0, 0, *mask.shape) if polygon.is_empty else polygon.simplify(1.2))
    side = chips.pixels.shape[1]
    return transform_geometries(np.array(traced), chips.frames / [side, side, 1])


def _render_gallery(chips: ChipBatch, planes: Planes) -> bytes:
    pixel_polygons = transform_geometries(
        planes.polygons, _THUMBNAIL_SIZE * invert_affine(chips.frames)[planes.building_indices]
    )
    thumbnails = []
    for roof in subsample_rows(np.unique(planes.building_indices), _THUMBNAIL_COUNT):
        photo = cv2.resize(
            chips.pixels[roof], (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_CUBIC
        )
        overlay = photo.copy()
        for row in np.flatnonzero(planes.building_indices == roof):
            rings = [
                np.rint(ring.coords).astype(np.int32)
                for ring in shapely.get_rings(pixel_polygons[row])
            ]
            cv2.fillPoly(
                overlay, rings, tuple(bytes.fromhex(_get_azimuth_colour(planes.azimuths[row])[1:]))
            )
            cv2.polylines(photo, rings, True, (0, 0, 0), 1, cv2.LINE_AA)
        thumbnails.append(cv2.addWeighted(photo, 0.65, overlay, 0.35, 0))
    return encode_jpeg(render_contact_sheet(np.stack(thumbnails), _COLUMN_COUNT, outlines=False))


def _get_azimuth_colour(azimuth: float) -> str:
    if np.isnan(azimuth):
        return FLAT_COLOUR
    return list(COMPASS_COLOURS.values())[int((azimuth + 22.5) % 360 // 45)]
