"""The QGIS styles that are saved inside the GeoPackage."""

import hashlib
import sqlite3
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from jinja2 import Environment, PackageLoader

from footprints.colours import COMPASS_COLOURS, FLAT_COLOUR, assign_colours
from footprints.columns import DEFAULT_TASK, TaskColumns
from footprints.geopackage import Table, has_table, quote_identifier
from footprints.labels import UNCLEAR, is_unclear, make_class_key, normalize_check
from footprints.metadata import OutputMetadata

_STYLE_TYPES = ("classes", "review")  # each has a template
_TEMPLATES = Environment(
    loader=PackageLoader("footprints"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_LAYER_FILTER = "f_table_name = :layer"


def write_styles(
    db: sqlite3.Connection,
    table: Table,
    metadata: OutputMetadata,
    preferred_colours: Mapping[str, str],
) -> OutputMetadata:
    """Save each task's styles, and return `metadata` with updated colours and style digests.

    The user's changes to a style, and their choice of default style, are preserved.
    """
    choices = {
        task: _list_dropdown_values(db, table, task, task_metadata.classes)
        for task, task_metadata in metadata.tasks.items()
    }
    tasks = {
        task: replace(
            task_metadata,
            colours=assign_colours(choices[task], task_metadata.colours, preferred_colours),
        )
        for task, task_metadata in metadata.tasks.items()
    }
    dropdowns = {TaskColumns(task).checked: [*names, UNCLEAR] for task, names in choices.items()}
    _create_table(db)
    digests = dict(metadata.styles)
    for task, style_type in product(tasks, _STYLE_TYPES):
        name = f"roofcl {style_type}" if task == DEFAULT_TASK else f"roofcl {task} {style_type}"
        qml = _TEMPLATES.get_template(f"{style_type}.qml").render(
            column=TaskColumns(task),
            colours={
                class_name: tasks[task].colours[make_class_key(class_name)]
                for class_name in choices[task]
            },
            dropdowns=dropdowns,
            table_columns=_order_columns(table, TaskColumns(task), metadata.columns),
            read_only=[column for column in metadata.columns if column not in dropdowns],
            map_tip="<br>".join(
                _format_map_tip_line(task, class_name) for class_name in tasks[task].classes
            ),
        )
        _save_style(
            db,
            table,
            name,
            qml,
            digests,
            default=(task, style_type) == (next(iter(tasks)), _STYLE_TYPES[0]),
        )
    return replace(metadata, tasks=tasks, styles=digests)


def write_planes_style(db: sqlite3.Connection, metadata: OutputMetadata) -> OutputMetadata:
    qml = _TEMPLATES.get_template("planes.qml").render(
        colours=COMPASS_COLOURS | {"flat": FLAT_COLOUR}
    )
    digests = dict(metadata.styles)
    _save_style(
        db, Table.from_database(db, metadata.planes), "roofcl planes", qml, digests, default=True
    )
    return replace(metadata, styles=digests)


def _save_style(
    db: sqlite3.Connection,
    table: Table,
    name: str,
    qml: str,
    digests: dict[str, str],
    default: bool,
) -> None:
    """Insert or update the style `name`, unless the user has modified it.

    `digests` holds the digest of each style as last saved by roofcl, and is updated in place.
    """
    parameters = {"layer": table.name, "name": name, "geometry": table.geometry, "qml": qml}
    condition = f"{_LAYER_FILTER} AND styleName = :name"
    saved = db.execute(
        f"SELECT styleQML FROM main.layer_styles WHERE {condition}", parameters
    ).fetchone()
    if saved is None:
        _insert_style(db, parameters, default)
    elif _compute_digest(saved[0]) == digests.get(name):
        db.execute(f"UPDATE main.layer_styles SET styleQML = :qml WHERE {condition}", parameters)
    digests[name] = _compute_digest(qml)


def _list_dropdown_values(
    db: sqlite3.Connection, table: Table, task: str, classes: list[str]
) -> list[str]:
    """Return `classes`, followed by any other values that the user has entered as checks."""
    query = (
        f"SELECT DISTINCT {quote_identifier(TaskColumns(task).checked)} FROM "
        f"main.{quote_identifier(table.name)}"
    )
    texts = (str(text).strip() for (text,) in db.execute(query))
    user_values = {
        text for text in texts if text == normalize_check(text) != "" and not is_unclear(text)
    }
    return [*classes, *sorted(user_values - set(classes))]


def _order_columns(table: Table, names: TaskColumns, managed_columns: list[str]) -> list[str]:
    """Order the attribute table: columns used for checking, other managed columns, user columns."""
    leading_columns = [names.checked, names.predicted, names.confidence, names.review, names.final]
    ordered = dict.fromkeys([*leading_columns, *managed_columns, *table.columns])
    return [name for name in ordered if table.has_column(name) and name != table.geometry]


def _format_map_tip_line(task: str, name: str) -> str:
    """Return the map tip line for the class `name`.

    A map tip is HTML with expressions in [% %], so special characters are escaped for both.
    """
    label = "".join(
        character if character.isalnum() else f"&#{ord(character)};" for character in name
    )
    escaped_name = "".join(
        character if character.isalnum() else f"' || char({ord(character)}) || '"
        for character in name
    )
    probability = (
        f"attribute($currentfeature, '{TaskColumns(task).probability_prefix}{escaped_name}')"
    )
    return f"{label}: [% round(100 * {probability}) %]&#37;"


def _insert_style(db: sqlite3.Connection, parameters: Mapping[str, str], default: bool) -> None:
    if default:
        db.execute(
            f"UPDATE main.layer_styles SET useAsDefault = 0 WHERE {_LAYER_FILTER}", parameters
        )
    # QGIS ignores a style whose schema is NULL rather than empty.
    db.execute(
        "INSERT INTO main.layer_styles (f_table_catalog, f_table_schema, f_table_name, "
        "f_geometry_column, styleName, styleQML, styleSLD, useAsDefault, description, owner) "
        "VALUES ('', '', :layer, :geometry, :name, :qml, '', :default, '', '')",
        {**parameters, "default": default},
    )


def _create_table(db: sqlite3.Connection) -> None:
    if has_table(db, "layer_styles"):
        return
    db.execute(
        """CREATE TABLE main.layer_styles (
            id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
            f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
            styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN,
            description TEXT, owner TEXT(30), ui TEXT(30),
            update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')))"""
    )
    db.execute(
        "INSERT INTO main.gpkg_contents (table_name, data_type, identifier, srs_id) "
        "VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
    )


def _compute_digest(qml: str) -> str:
    return hashlib.sha256(qml.encode()).hexdigest()[:16]
