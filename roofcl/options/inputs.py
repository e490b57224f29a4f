"""Options for reading the inputs and extracting chips."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from footprints.columns import DEFAULT_TASK
from roofcl.parsing import (
    Box,
    Options,
    define_option,
    parse_area,
    parse_encoding,
    parse_integers,
    parse_pairs,
    parse_task_name,
)

_TASK_HELP = "The name of the classification task, e.g. material."
Framing = Literal["rectified", "north-up"]
Codes = Literal["adv", "sig3d"]


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """Options that apply to both the footprints and a label file."""

    id: str | None = define_option(
        None, "The building ID column, used to join a label table and to match edited footprints."
    )
    encoding: str | None = define_option(
        None, "The text encoding of files that are not UTF-8, e.g. cp1252.", parser=parse_encoding
    )


@dataclass(frozen=True, kw_only=True)
class InputOptions(FileOptions):
    layer: str | None = define_option(None, "The footprints' layer, if the file has several.")
    raster_crs: str | None = define_option(None, "The imagery's CRS, if it is missing or wrong.")
    footprints_crs: str | None = define_option(
        None, "The footprints' CRS, if it is missing or wrong."
    )
    bands: tuple[int, ...] | None = define_option(
        None, "The red, green and blue bands, e.g. 3,2,1; or one grey band.", parser=parse_integers
    )
    zoom: int | None = define_option(
        None, "The tile service's zoom level. Default: the lowest that resolves the roofs.", least=0
    )
    area: Path | Box | None = define_option(
        None,
        "Limit the buildings to a file's polygons, or to a bounding box: west,south,east,north.",
        parser=parse_area,
    )
    align: bool = define_option(
        True, "Estimate the offset between footprints and roofs, and shift the chips by it."
    )


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(Options):
    scheduler: str | None = define_option(None, "The address of a Dask scheduler to run on.")


@dataclass(frozen=True, kw_only=True)
class LabelColumn(FileOptions):
    labels: str | None = define_option(None, "The label column.")
    labels_from: Path | None = define_option(
        None, "The file with the label column, if not the footprints: a table, points or polygons."
    )

    @property
    def has_labels(self) -> bool:
        return bool(self.labels or self.labels_from)


@dataclass(frozen=True, kw_only=True)
class LabelOptions(LabelColumn):
    task: str = define_option(
        DEFAULT_TASK,
        f"{_TASK_HELP} Each has its own columns, models and checks.",
        parser=parse_task_name,
    )
    classes: Mapping[str, str] | None = define_option(
        None, "Rename, merge or drop classes: old=new,other=new,dropped=", parser=parse_pairs
    )
    codes: Codes | None = define_option(None, "Read the labels as CityGML roof codes.")


@dataclass(frozen=True, kw_only=True)
class TaskChoice(Options):
    task: str | None = define_option(
        None,
        f"{_TASK_HELP} Default: {DEFAULT_TASK}, or the workspace's only task.",
        parser=parse_task_name,
    )


@dataclass(frozen=True, kw_only=True)
class TileOptions(InputOptions, ClusterOptions, LabelColumn):
    size: int = define_option(96, "The chip width and height, in pixels.")
    framing: Framing = define_option(
        "rectified", "Fit the chip to the footprint's rectangle, or keep north up."
    )
    sample: int | None = define_option(
        None,
        "Store a spatially spread sample of this many buildings, plus all labelled ones.",
        least=1,
    )
