"""Keyword types of the Python API, which accepts Python values as well as command-line text."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from roofcl.parsing import Pipeline


class Geometries(Protocol):
    """A GeoDataFrame, a GeoSeries or a shapely geometry."""

    @property
    def __geo_interface__(self) -> Any: ...


FilePath = str | os.PathLike[str]
Workdir = FilePath | None
StringList = str | Iterable[str]
IntegerList = str | int | Iterable[int]
Renames = StringList | Mapping[Any, str | None]
Area = FilePath | Iterable[float] | Geometries
LabelSource = FilePath | Geometries
Augment = FilePath | Pipeline
