"""Normalise manually entered column values into class names. Does not require GDAL."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footprints.codes import CODES, CodeList
from footprints.errors import FootprintsError, format_list

MAX_CLASSES = 100
UNCLEAR = "unclear"  # inspected by a person, who could not determine the class
_NULL_STRINGS = {"", "null", "<null>", "nan", "n/a", "#n/a", "<na>"}  # null values in exports
# Null values as people enter them. They may be real classes: a rename makes them count as such.
_PLACEHOLDER = re.compile(r"none|na|n\.a\.?|[-?._\u2010-\u2015\u2212 ]+")
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Persian and Indic scripts
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


@dataclass(frozen=True)
class Vocabulary:
    """Maps values to classes: first `codes`, then `renames`. Renaming to "" drops a class."""

    codes: CodeList | None = None
    renames: Mapping[str, str] = field(default_factory=dict)

    def translate(self, texts: np.ndarray) -> np.ndarray:
        """Return the class of each of the normalised `texts`, or "" if it has none."""
        codes = CODES[self.codes] if self.codes else {}
        renames = {
            make_class_key(normalize_value(old)): normalize_value(new)
            for old, new in self.renames.items()
        }
        classes = {}
        for text in set(texts):
            name = codes.get(text, text)
            name = renames.get(make_class_key(text), renames.get(make_class_key(name), name))
            classes[text] = "" if is_unclear(name) or is_placeholder(name) else name
        return _apply_mapping(texts, classes)

    def validate(self, texts: np.ndarray, column: str, checks: np.ndarray) -> None:
        """Raise FootprintsError if `texts` are not class names or do not match this vocabulary."""
        values = set(texts) - {""}
        codes = CODES[self.codes] if self.codes else {}
        renamed = {make_class_key(normalize_value(old)): old for old in self.renames}
        all_values = values | set(checks)
        existing_keys = {
            make_class_key(name)
            for value in all_values
            for name in (value, codes.get(value, value))
        }
        if unknown_keys := sorted(renamed.keys() - existing_keys):
            raise FootprintsError(
                f'--classes names "{renamed[unknown_keys[0]]}", which is not in column "{column}". '
                f"Its values: {format_list(sorted(values))}."
            )
        unknown_codes = sorted(
            v for v in values - codes.keys() - renamed.keys() if _NUMBER.fullmatch(v)
        )
        if self.codes and unknown_codes:
            raise FootprintsError(
                f'Column "{column}" contains {format_list(unknown_codes, 5)}, which the '
                f"{self.codes} code list does not define. Choose the other list with --codes, or "
                "map them with --classes."
            )
        counts = Counter(name for name in unify_spelling(self.translate(texts)) if name)
        non_integer_count = sum(
            bool(_NUMBER.fullmatch(name)) and not name.isdigit() for name in counts
        )
        mostly_unique = len(counts) > max(12, counts.total() / 2)
        if len(counts) > MAX_CLASSES or mostly_unique or non_integer_count > 8:
            raise FootprintsError(
                f'"{column}" has {len(counts):,} distinct values in {counts.total():,} rows, like '
                f"ids or measurements. Expected at most {MAX_CLASSES} classes, each in several "
                "rows. Choose another column, or merge values with --classes."
            )


def normalize_value(value: object) -> str:
    """Return the canonical text of `value`: 3100, 3100.0 and " 3100" all give "3100"."""
    if value is None:
        return ""
    text = "".join(
        character
        for character in unicodedata.normalize("NFC", " ".join(str(value).split()))
        if unicodedata.category(character) not in ("Cc", "Cf") or character in _JOINERS
    ).strip(f" {_JOINERS}")
    if _NUMBER.fullmatch(text):
        text = re.sub(r"\.0+$|,00?$", "", text)
    return "" if text.casefold() in _NULL_STRINGS else text


def normalize_check(value: object) -> str:
    return "" if is_placeholder(text := normalize_value(value)) else text


def make_class_key(name: str) -> str:
    """Return a key for `name` that ignores case and equates hyphens, underscores and spaces."""
    key = unicodedata.normalize("NFKC", name).casefold()
    key = re.sub("\u0131|i\u0307", "i", key)  # merge Turkish dotted and dotless i
    return re.sub(
        r"(?<=[^-_ ])[-_ \u2010-\u2015]+(?=[^-_ ])", "-", re.sub(f"[{_JOINERS}]", "", key)
    )


def is_unclear(text: str) -> bool:
    return make_class_key(text) == UNCLEAR


def is_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(make_class_key(text)))


def normalize_column(
    column: pa.ChunkedArray, normalize: Callable[[object], str] = normalize_value
) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise FootprintsError(f"The column has nested type {column.type}; expected a scalar type.")
    distinct = pc.unique(column)
    texts = np.array([normalize(value) for value in distinct.to_pylist()], object)
    return texts[pc.index_in(column, distinct).to_numpy()]


def is_label_type(data_type: pa.DataType) -> bool:
    return not (
        pa.types.is_nested(data_type) or "binary" in str(data_type) or pa.types.is_null(data_type)
    )


def unify_spelling(texts: np.ndarray, preferred: Iterable[str] = ()) -> np.ndarray:
    """Return `texts` with one spelling per class: that in `preferred`, or the most frequent."""
    counts = Counter(texts)
    rarest_first = sorted(counts, key=lambda text: (counts[text], text))
    spellings = {make_class_key(text): text for text in [*rarest_first, *preferred]}
    return _apply_mapping(texts, {text: spellings[make_class_key(text)] for text in counts})


def find_likely_typos(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each rare class in `counts` to a frequent class with a nearly identical name, if any."""
    typos = {}
    for name, count in counts.items():
        frequent_classes = [other for other in counts if counts[other] >= 4 * count]
        matches = difflib.get_close_matches(name, frequent_classes, n=1, cutoff=0.75)
        if matches and abs(len(matches[0]) - len(name)) <= 2 and not re.search(r"\d", name):
            typos[name] = matches[0]
    return typos


def find_column(name: str, columns: Iterable[str], file_name: str) -> str:
    """Return the item of `columns` that matches `name`, ignoring case if none matches exactly.

    For a Shapefile, which truncates names, the first 10 characters of `name` also match.
    """
    columns = list(columns)
    for normalize in (str, str.casefold):
        for query in (name, name[:10]) if file_name.lower().endswith((".shp", ".zip")) else (name,):
            if matches := [column for column in columns if normalize(column) == normalize(query)]:
                return matches[0]
    osm_hint = " Tags in other_tags are read only from an .osm or .pbf file."
    is_converted = "other_tags" in columns and not file_name.lower().endswith((".osm", ".pbf"))
    raise FootprintsError(
        f'{file_name} has no column "{name}".{osm_hint * is_converted} '
        f"Its columns: {format_list(columns, 60) or 'none'}."
    )


def _apply_mapping(texts: np.ndarray, mapping: Mapping[str, str]) -> np.ndarray:
    return np.array([mapping[text] for text in texts], object)
