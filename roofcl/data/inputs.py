"""The imagery and footprints of a job, as specified by the user."""

import hashlib
import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from footprints.errors import DATA_SOURCES_HINT
from roofcl.errors import RoofclError
from roofcl.options import InputOptions
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace
from tiles.imagery.paths import (
    RASTER_SUFFIXES,
    find_rasters,
    get_display_name,
    get_raster_signature,
    is_malformed_url,
    is_present,
    is_url,
    normalise_pattern,
)

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

Imagery: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Footprints: TypeAlias = "str | os.PathLike[str] | GeoDataFrame"
_VECTOR_SUFFIXES = (".shp", "json", ".fgb", "parquet", ".csv", ".csv.gz", ".gml", ".osm", ".pbf")
_CONTAINER_SUFFIXES = {".gpkg", ".zip", ""}  # may contain rasters and vectors; "" is a directory
_ARGUMENT_ORDER_HINT = "Give the imagery first and the footprints last."


@dataclass(frozen=True)
class Inputs:
    imagery: list[str]
    footprints: Path
    options: InputOptions

    @classmethod
    def from_arguments(
        cls,
        imagery: Imagery,
        footprints: Footprints,
        options: InputOptions,
        scratch_directory: Path,
    ) -> "Inputs":
        """Validate `imagery` and `footprints`, and return them as inputs.

        A GeoDataFrame is saved under `scratch_directory`, and is then handled like any other file.
        """
        imagery_paths = [imagery] if isinstance(imagery, str | os.PathLike) else imagery
        patterns = list(map(normalise_pattern, imagery_paths))
        if not isinstance(footprints, str | os.PathLike):
            footprints = save_geodataframe(footprints, scratch_directory, "footprints")
        if any(map(is_malformed_url, patterns)):
            raise RoofclError(
                "The imagery is neither a file nor a valid URL. A URL must start with https:// "
                "or http://, with nothing before that."
            )
        if is_url(os.fspath(footprints)) or is_malformed_url(os.fspath(footprints)):
            raise RoofclError(
                f"The footprints must be a local file, not a URL. {_ARGUMENT_ORDER_HINT} "
                f"{DATA_SOURCES_HINT}"
            )
        files.normalize_path(footprints)
        path = Path(footprints).expanduser()
        if path.suffix.lower() in RASTER_SUFFIXES:
            raise RoofclError(
                f"{path.name} is a raster; expected vector footprints. {_ARGUMENT_ORDER_HINT} "
                f"{DATA_SOURCES_HINT}"
            )
        if not patterns:
            raise RoofclError(
                f"There is no imagery argument before {path.name}. {_ARGUMENT_ORDER_HINT} "
                f"{DATA_SOURCES_HINT}"
            )
        for name in map(get_display_name, patterns):
            is_footprints_file = (
                name == path.name and path.suffix.lower() not in _CONTAINER_SUFFIXES
            )
            if is_footprints_file or name.lower().endswith(_VECTOR_SUFFIXES):
                raise RoofclError(
                    f"{name} is a vector file; expected imagery. {_ARGUMENT_ORDER_HINT} For "
                    "footprints split into several tiles, pass their directory."
                )
        return cls(patterns, path, InputOptions.from_arguments(vars(options)))

    def is_available(self) -> bool:
        """Return True if all inputs exist, unlike in a workspace copied to another machine."""
        return self.has_footprints() and all(map(is_present, self.imagery))

    def has_footprints(self) -> bool:
        return self.footprints.exists() and not (self._area_file and not self._area_file.exists())

    def compute_area_signature(self) -> str | None:
        return compute_vector_signature(self._area_file) if self._area_file else None

    @property
    def _area_file(self) -> Path | None:
        return self.options.area if isinstance(self.options.area, Path) else None

    def compute_imagery_signature(self, members: Iterable[Path]) -> str:
        """Return a digest of the file signatures of the local rasters and their VRT `members`.

        No file is opened.
        """
        return files.compute_digest(
            [
                (get_display_name(file), get_raster_signature(file))
                for file in (*find_rasters(self.imagery), *map(str, members))
            ]
        )

    def to_json(self, workspace: Workspace) -> dict[str, Any]:
        return {
            "imagery": [
                name if is_url(name) else workspace.serialize_path(name) for name in self.imagery
            ],
            "footprints": workspace.serialize_path(self.footprints),
            "options": vars(self.options) | ({"area": None} if self._area_file else {}),
            "area": self._area_file and workspace.serialize_path(self._area_file),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], workspace: Workspace) -> "Inputs":
        imagery = [
            stored_path
            if isinstance(stored_path, str)
            else str(workspace.resolve_path(stored_path))
            for stored_path in saved["imagery"]
        ]
        area = {"area": workspace.resolve_path(saved["area"])} if saved.get("area") else {}
        options = InputOptions.parse(saved["options"] | area)
        return cls(imagery, workspace.resolve_path(saved["footprints"]), options)


@dataclass(frozen=True)
class ImageryId:
    """Identifies the imagery that chips, models and outputs were derived from."""

    fingerprint: str
    name: str
    listing: str = ""  # a digest of the file names, including those of unreadable files
    is_whole: bool = True

    @classmethod
    def from_chips_summary(cls, summary: dict[str, Any]) -> "ImageryId":
        saved = summary["imagery"]  # in format 1, only the fingerprint
        return cls(saved, summary["imagery_name"]) if isinstance(saved, str) else cls(**saved)

    def is_same(self, other: "ImageryId") -> bool:
        """Return True if `other` identifies the same imagery.

        A missing raster changes the fingerprint, so incomplete imagery is compared by file names.
        """
        if self.is_whole and other.is_whole:
            return self.fingerprint == other.fingerprint
        return self.listing == other.listing or not (self.listing and other.listing)


def compute_vector_signature(path: Path) -> str:
    """Return a digest of the file signatures of `path`, its Shapefile sidecars and its WAL file."""
    sidecars = [path.with_suffix(suffix) for suffix in (".dbf", ".DBF", ".prj", ".cpg")]
    descendants = sorted(path.rglob("*")) if path.is_dir() else []
    return files.compute_digest(
        [
            files.get_file_signature(file)
            for file in (path, Path(f"{path}-wal"), *sidecars, *descendants)
        ]
    )


def save_geodataframe(frame: "GeoDataFrame", scratch_directory: Path, name: str) -> Path:
    if getattr(frame, "active_geometry_name", None) is None:
        raise RoofclError(f"`{name}` must be a path, or a GeoDataFrame with a geometry column.")
    buffer = io.BytesIO()
    try:
        frame.to_parquet(buffer, index=any(frame.index.names))
    except (TypeError, ValueError) as error:
        raise RoofclError(f"The GeoDataFrame has a column that cannot be saved: {error}") from None
    path = (
        scratch_directory / hashlib.sha256(buffer.getvalue()).hexdigest()[:12] / f"{name}.parquet"
    )
    if not path.exists():
        files.write_bytes(path, buffer.getvalue())
    return path
