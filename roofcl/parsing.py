"""Convert and validate options, which are passed as text or as Python values."""

import codecs
import math
import os
import re
import types
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from roofcl.errors import RoofclError

Box = tuple[float, float, float, float]
Parser = Callable[[Any], object]  # accepts text, a Python value, or its own output
_NUMBER_PATTERN = r"-?[\d.]+(?:e[-+]?\d+)?"
_URL_PATTERN = re.compile(r"\s*https?:/", re.IGNORECASE)
_BOX_PATTERN = re.compile(r"[-+\d.e,;\s()\[\]]*\d[\s)\]]*")


class Preset(StrEnum):
    """The named presets that `--weights` accepts."""

    rendered = auto()
    public = auto()
    none = auto()


@dataclass(frozen=True)
class TorchgeoWeights:
    name: str

    def __str__(self) -> str:
        return self.name


Weights = Preset | Path | TorchgeoWeights
Pipeline = Path | Callable[..., Any]  # an albumentations pipeline: a saved file or a Compose


def define_option(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    flag: str = "",
    parser: Parser | None = None,
) -> Any:
    metadata = {"help": help, "least": least, "flag": flag, "parser": parser}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    @classmethod
    def parse(cls, arguments: Mapping[str, object]) -> Self:
        """Convert and validate `arguments`, keyed by option name. None selects the default."""
        fields_by_name = {option_field.name: option_field for option_field in fields(cls)}
        for name in arguments.keys() - fields_by_name.keys():
            raise RoofclError(
                f'Unknown option "{name}". Expected one of: {", ".join(fields_by_name)}.'
            )
        options = cls(
            **{
                k: _convert_value(fields_by_name[k], v)
                for k, v in arguments.items()
                if v is not None
            }
        )
        for base_class in cls.__mro__:
            if "check" in vars(base_class):
                base_class.check(options)  # type: ignore[attr-defined]
        return options

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, object]) -> Self:
        """Parse the entries of `arguments` that are fields of this class, and ignore the rest."""
        return cls.parse(cls.select_fields(arguments))

    @classmethod
    def select_fields(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {
            option_field.name: arguments[option_field.name]
            for option_field in fields(cls)
            if option_field.name in arguments
        }

    def check(self) -> None:
        """Raise `RoofclError` for invalid combinations of the options that this class declares."""


def parse_list(value: object) -> tuple[str, ...]:
    """Return the non-empty items of `value` as stripped strings. Only a str is split at commas."""
    if isinstance(value, str):
        value = value.split(",")
    items = value if isinstance(value, Iterable) else [value]
    return tuple(text for item in items if (text := str(item).strip()))


def parse_lowercase_list(value: object) -> tuple[str, ...]:
    return tuple(item.lower() for item in parse_list(value))


def parse_task_name(value: object) -> str:
    """Return `value` as a task name: a column prefix that cannot collide with another task's."""
    name = unicodedata.normalize("NFC", str(value).strip().lower())
    if not (name.isidentifier() and name[0] != "_") or "_p_" in f"{name}_":
        raise ValueError("a name of letters, digits and underscores, with no _p_, e.g. material")
    return name


def parse_integers(value: object) -> tuple[int, ...]:
    if not all(item.isdecimal() for item in parse_list(value)):
        raise ValueError("integers, e.g. 3,2,1")
    return tuple(map(int, parse_list(value)))


def parse_area(value: object) -> Path | Box:
    if isinstance(value, os.PathLike) or (
        isinstance(value, str) and not _BOX_PATTERN.fullmatch(value)
    ):
        return Path(value).expanduser()
    if isinstance(value, str):
        value = re.findall(_NUMBER_PATTERN, value)
    try:
        west, south, east, north = map(float, parse_list(value))
    except ValueError:
        raise ValueError("a file, or four numbers: west,south,east,north") from None
    if not (-math.inf < west < east < math.inf and -math.inf < south < north < math.inf):
        raise ValueError("west,south,east,north, with west < east and south < north")
    return west, south, east, north


def parse_encoding(value: object) -> str:
    try:
        "".encode(name := codecs.lookup(str(value).strip()).name)  # rejects non-text codecs
    except LookupError:
        raise ValueError("the name of an encoding, e.g. cp1252, cp1251 or utf-16") from None
    return name


def parse_pairs(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(old): "" if new is None else str(new) for old, new in value.items()}
    if not all("=" in item for item in parse_list(value)):
        raise ValueError("pairs like old=new,dropped=")
    return dict(item.rsplit("=", 1) for item in parse_list(value))


def parse_weights(value: str | os.PathLike[str] | TorchgeoWeights) -> Weights:
    if isinstance(value, str) and value in list(Preset):
        return Preset(value)
    path = Path(str(value)).expanduser()
    has_file_suffix = path.suffix and "_Weights." not in str(value)
    if isinstance(value, os.PathLike) or path.exists() or has_file_suffix:
        return path
    return TorchgeoWeights(str(value))


def parse_pipeline(value: object) -> Pipeline:
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    if not callable(value):
        raise ValueError("a file, or an albumentations.Compose")
    return value


def format_option_value(value: object) -> str:
    """Return `value` in command-line syntax."""
    if isinstance(value, Mapping):
        value = [f"{old}={new}" for old, new in value.items()]
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def validate_choices(values: Iterable[str], choices: Collection[str], flag: str) -> None:
    for value in values:
        if value not in choices:
            raise RoofclError(
                f'Invalid value "{value}" for {flag}. Expected one of: {", ".join(choices)}.'
            )


def _convert_value(option_field: Field[Any], value: object) -> object:
    flag = "--" + option_field.name.replace("_", "-")
    if (
        Path in get_args(option_field.type)
        and isinstance(value, str | Path)
        and _URL_PATTERN.match(str(value))
    ):
        raise RoofclError(f"{flag} takes a local file, not a URL. Download it first.")
    if parser := option_field.metadata["parser"]:
        try:
            return parser(value)
        except ValueError as expected:
            raise RoofclError(
                f'Invalid value "{format_option_value(value)}" for {flag}. Expected {expected}.'
            ) from None
    is_optional = types.NoneType in get_args(option_field.type)
    value_type: Any = get_args(option_field.type)[0] if is_optional else option_field.type
    if get_origin(value_type) is Literal:
        validate_choices([str(value)], get_args(value_type), flag)
        return str(value)
    if value_type is Path and not isinstance(value, str | os.PathLike):
        raise RoofclError(f"{flag} expects a file path, got a {type(value).__name__}.")
    try:
        converted: Any = (
            {"true": True, "false": False}[str(value).lower()]
            if value_type is bool
            else value_type(str(value))
        )
    except (KeyError, ValueError):
        raise RoofclError(
            f'Invalid value "{value}" for {flag}. Expected type {value_type.__name__}.'
        ) from None
    min_value = option_field.metadata["least"]
    if min_value is not None and not min_value <= converted < float("inf"):
        raise RoofclError(f"{flag} must be {min_value:g} or more, got {value}.")
    return converted.expanduser() if value_type is Path else converted
