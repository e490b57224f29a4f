"""Decode text as UTF-8, falling back to the encoding that the user specifies."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from footprints.errors import FootprintsError


def decode_text(texts: Sequence[bytes], encoding: str | None) -> list[str]:
    """Decode `texts` as UTF-8 or, if any is invalid, as `encoding`.

    One `--encoding` applies to all of a job's files, so it must not affect those in UTF-8.
    """
    try:
        return [text.decode("utf-8-sig") for text in texts]
    except UnicodeDecodeError:
        return [text.decode(encoding or "utf-8") for text in texts]


def decode_table(table: pa.Table, encoding: str | None, is_latin1: bool = False) -> pa.Table:
    """Return `table` with its text columns decoded.

    GDAL returns the stored bytes unchanged, unless told to read them as Latin-1 (`is_latin1`).
    """
    for index, column in enumerate(table.columns):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if not (_is_text(column) or _is_valid(column)):
            column.to_pylist()  # raises UnicodeDecodeError for invalid text in a nested type
        if is_ascii(column) or (not is_latin1 and _is_valid(column)):
            continue
        column = column.cast(pa.large_binary())
        distinct = pc.unique(column).drop_null()
        raw_values = distinct.to_pylist()
        if is_latin1:
            raw_values = [text.decode().encode("latin-1") for text in raw_values]
        texts = pa.array(decode_text(raw_values, encoding), pa.large_string())
        field = table.field(index).with_type(texts.type)
        table = table.set_column(index, field, texts.take(pc.index_in(column, distinct)))
    return table


def is_ascii(column: pa.ChunkedArray) -> bool:
    """Return True if `column` is entirely ASCII or is not a text column."""
    return not _is_text(column) or pc.all(pc.string_is_ascii(column), min_count=0).as_py()


def make_encoding_error(
    path: Path, encoding: str | None, error: UnicodeDecodeError
) -> FootprintsError:
    context = error.object[max(0, error.start - 15) : error.end + 15].decode("ascii", "replace")
    snippet = "".join(filter(str.isprintable, context)).replace("\ufffd", "?")
    return FootprintsError(
        f'{path.name} has text that is not valid {encoding or "UTF-8"}: "{snippet}". Specify its '
        "encoding, e.g. --encoding cp1252 (Windows, western Europe), cp1251 or utf-16; or save "
        "it as UTF-8."
    )


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _is_valid(column: pa.ChunkedArray) -> bool:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
