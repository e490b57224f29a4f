"""The source rasters of a VRT. GDAL reports a failing one only once, then reads it as black."""

import os
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urljoin
from xml.etree import ElementTree

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from tiles.errors import TilesError, UnreadableError
from tiles.imagery.paths import get_display_name, is_url
from tiles.imagery.sheets.gdal import OutageError, open_raster

_MAX_DEPTH = 8  # of nested VRTs; GDAL rejects one that contains itself


@dataclass(frozen=True)
class VrtMember:
    location: str
    box: tuple[float, ...]  # left, top, right and bottom, in the VRT's pixels


class MemberValidator:
    """Verifies that each source raster opens before GDAL reads its pixels."""

    def __init__(self, members: tuple[VrtMember, ...], size: np.ndarray) -> None:
        self._members = members
        self._relative_boxes = np.reshape([member.box for member in members], (-1, 4)) / np.tile(
            size, 2
        )
        self._errors: dict[str, UnreadableError | None] = {}

    def validate_window(self, dataset: DatasetReader, window: Window) -> None:
        """Raise if a raster under `window` fails to open. `dataset` is the VRT or an overview."""
        for location in self._find_locations(dataset, window):
            if location not in self._errors:
                self._errors[location] = get_open_error(location)
            if error := self._errors[location]:
                raise error

    def localise_error(
        self, dataset: DatasetReader, window: Window, error: UnreadableError
    ) -> UnreadableError:
        """Return a read's `error`, attributed to a source raster if only one is under `window`."""
        # A raster that opened before may since have become unavailable.
        self._errors = {
            location: cached_error
            for location, cached_error in self._errors.items()
            if cached_error
        }
        if len(locations := self._find_locations(dataset, window)) == 1:
            error = type(error)(get_display_name(locations[0]), error.cause)
            if isinstance(error, OutageError):
                self._errors[locations[0]] = error
        return error

    def _find_locations(self, dataset: DatasetReader, window: Window) -> list[str]:
        if not self._members:
            return []
        start, stop = np.transpose(window.toranges()[::-1]) / [dataset.width, dataset.height]
        intersects = (self._relative_boxes[:, :2] < stop).all(1) & (
            self._relative_boxes[:, 2:] > start
        ).all(1)
        return sorted({self._members[index].location for index in np.flatnonzero(intersects)})


def get_open_error(location: str) -> UnreadableError | None:
    try:
        with open_raster(location):
            return None
    except UnreadableError as error:
        return error


def list_vrt_members(dataset: DatasetReader, depth: int = 0) -> tuple[VrtMember, ...]:
    """Return a VRT's source rasters, recursively.

    Includes missing files, which `dataset.files` omits.
    """
    if dataset.driver != "VRT" or depth > _MAX_DEPTH:
        return ()
    full_box = np.array([0, 0, dataset.width, dataset.height], float)
    members = []
    for source in _parse_xml(dataset).iter():
        for name in (*source.findall("SourceFilename"), *source.findall("SourceDataset")):
            box = _parse_box(source.find("DstRect"), full_box)
            members.append(VrtMember(_resolve_location(name, dataset.name), tuple(box.tolist())))
            if members[-1].location.lower().endswith(".vrt"):
                members += _list_nested_members(members[-1], source.find("SrcRect"), depth)
    return tuple(dict.fromkeys(members))


def _parse_xml(dataset: DatasetReader) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])
    except (KeyError, UnicodeDecodeError):  # rasterio drops the text that it cannot decode
        raise TilesError(
            f"{get_display_name(dataset.name)} contains text that is not valid UTF-8, such as a "
            "source file name. Rename that file, and rebuild the VRT."
        ) from None


def _list_nested_members(
    outer: VrtMember, source_rectangle: ElementTree.Element | None, depth: int
) -> list[VrtMember]:
    with suppress(UnreadableError), open_raster(outer.location) as inner:
        origin, end = _parse_box(
            source_rectangle, np.array([0, 0, inner.width, inner.height])
        ).reshape(2, 2)
        corners = np.reshape(outer.box, (2, 2))
        scale = (corners[1] - corners[0]) / (end - origin)
        members = []
        for member in list_vrt_members(inner, depth + 1):
            box = corners[0] + (np.reshape(member.box, (2, 2)) - origin) * scale
            members.append(VrtMember(member.location, tuple(box.clip(*corners).ravel().tolist())))
        return members
    return []


def _parse_box(rectangle: ElementTree.Element | None, default: np.ndarray) -> np.ndarray:
    if rectangle is None:
        return default
    x, y, width, height = (
        float(rectangle.attrib[key]) for key in ("xOff", "yOff", "xSize", "ySize")
    )
    return np.array([x, y, x + width, y + height])


def _resolve_location(name: ElementTree.Element, vrt: str) -> str:
    location = (name.text or "").removeprefix("/vsicurl/")
    if name.get("relativeToVRT") != "1":
        return location
    if is_url(vrt):
        return urljoin(vrt, location)
    return os.path.join(os.path.dirname(os.path.realpath(vrt)), location)
