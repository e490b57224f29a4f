"""Write results: to a new GeoPackage by atomic rename, or to an existing one in a transaction."""

import sqlite3
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from footprints import row_sync
from footprints.columns import STATUS, TaskColumns, find_managed_columns
from footprints.copying import copy_layer
from footprints.geopackage import Table, casefold_name, is_being_edited, open_transaction
from footprints.metadata import OutputMetadata, TaskMetadata, save_output_metadata
from footprints.planes import PlaneRows
from footprints.results import (
    add_columns,
    read_current_checks,
    remove_columns,
    rename_conflicting_columns,
    write_columns,
)
from footprints.style import write_styles
from roofcl import progress
from roofcl.data.inputs import ImageryId
from roofcl.data.matching import BuildingKeys, gather_rows, match_buildings
from roofcl.output.columns import Results
from roofcl.output.merge import OutputDiff, require_no_column_conflict
from roofcl.output.planes import write_planes
from roofcl.scene.buildings import Buildings
from roofcl.scene.result_layers import to_result_layer
from roofcl.shapes import SHAPE_COLOURS
from tiles.atomic import atomic_write, remove_stale_temp_files

_NO_ROW = -1


@dataclass(frozen=True)
class GeoPackageWriter:
    buildings: Buildings
    imagery: ImageryId
    results: Results
    overwrite: bool
    planes: list[PlaneRows] | None = None

    def create(self, path: Path) -> OutputMetadata:
        buildings, path = self.buildings, path.resolve()
        remove_stale_temp_files(path.parent, path.name)
        with atomic_write(path) as temporary_path:
            layer = copy_layer(buildings.layer, buildings.crs, temporary_path)
            buildings.require_unchanged()
            source, fids = to_result_layer(buildings), buildings.shapes.fids
            managed_columns = find_managed_columns(buildings.layer.columns, source.tasks)
            record = OutputMetadata(
                layer,
                asdict(self.imagery),
                buildings.building_keys.signatures,
                fids,
                columns=source.metadata.columns if source.metadata else managed_columns,
                tasks=source.tasks,
                styles=source.metadata.styles if source.metadata else {},
                planes=source.metadata.planes if source.metadata else "",
            )
            with open_transaction(temporary_path, is_temporary=True) as db:
                return self._write(db, record, buildings, fids, drop=True)

    def update(self, diff: OutputDiff, scratch: Path) -> OutputMetadata:
        buildings, rows, record = self.buildings, diff.rows, diff.record
        path, staged = rows.layer.path, None
        if len(diff.added):
            staged = scratch / "staged.gpkg"
            staged.unlink(missing_ok=True)
            staged_layer = copy_layer(buildings.layer, buildings.crs, staged)
            buildings.require_unchanged()
        rows.require_unchanged()
        if self.imagery.is_whole or not self.imagery.is_same(ImageryId(**record.imagery)):
            record = replace(record, imagery=asdict(self.imagery))
        fids, drop = (
            gather_rows(rows.shapes.fids, diff.result_rows, _NO_ROW),
            not is_being_edited(path),
        )

        with open_transaction(path, attach=staged) as db:
            table = Table.from_database(db, record.layer)
            if len(diff.removed):
                archive = row_sync.archive_rows(db, table, rows.shapes.fids[diff.removed].tolist())
                progress.log_message(
                    f"{len(diff.removed):,} building(s) are no longer in {buildings.name}"
                    f"{' or its --area' * bool(buildings.options.area)}. "
                    f'They were moved to the layer "{archive}".'
                )
            if staged:
                added_fids = buildings.shapes.fids[diff.added].tolist()
                fids[diff.added] = row_sync.insert_rows(
                    db, table, staged_layer, added_fids, record.columns
                )
            if rows is not buildings:
                building_keys, output_fids = buildings.building_keys, fids[: len(buildings)].copy()
                if (unmatched := output_fids == _NO_ROW).any():  # a reshaped building keeps its row
                    previous_rows = match_buildings(
                        building_keys[unmatched], BuildingKeys.from_signatures(record.signatures)
                    )
                    output_fids[unmatched] = gather_rows(record.fids, previous_rows, _NO_ROW)
                record = replace(record, signatures=building_keys.signatures, fids=output_fids)
            record = self._write(db, record, rows, fids, drop)
        if len(diff.extra):
            progress.log_message(
                f"{len(diff.extra):,} building(s) of {path.name} match none in "
                f"{buildings.name}. You checked or drew them, so they were kept."
            )
        return record

    def _write(
        self,
        db: sqlite3.Connection,
        record: OutputMetadata,
        source: Buildings,
        fids: np.ndarray,
        drop: bool,
    ) -> OutputMetadata:
        results, present = self.results, fids != _NO_ROW
        record = self._update_schema(db, record, source, drop)
        table = Table.from_database(db, record.layer)
        write_columns(
            db, table, fids, results.predicted | results.derived, present & ~results.keep_previous
        )
        write_columns(db, table, fids, results.derived, present & results.keep_previous)

        tasks = {}
        for task, checks in results.checks.items():
            column, latest = TaskColumns(task).checked, checks.latest
            outdated = present & (latest.texts != checks.current_values)
            # A value that the user saved since the layer was read is newer, so keep it.
            outdated[outdated] = (
                read_current_checks(db, table, column, fids[outdated])
                == checks.current_values[outdated]
            )
            write_columns(db, table, fids, {column: latest.texts}, outdated)
            if count := (outdated & (checks.current_values != "")).sum():
                progress.log_message(
                    f"{count:,} value(s) of {column} were replaced by newer checks from another "
                    "source."
                )
            written = latest[present & (latest.times > 0)].to_rows()
            tasks[task] = replace(record.tasks.get(task, TaskMetadata()), checks=written)
        tasks[results.task] = replace(tasks[results.task], classes=results.classes)
        record = replace(record, edition=uuid.uuid4().hex, tasks=tasks)
        record = write_styles(db, table, record, SHAPE_COLOURS)
        record = write_planes(
            db, record, self.planes, fids, results.keep_previous, source.layer.path
        )
        save_output_metadata(db, record)
        return record

    def _update_schema(
        self, db: sqlite3.Connection, record: OutputMetadata, source: Buildings, drop: bool
    ) -> OutputMetadata:
        """Add the columns to be written, and remove the probability columns of obsolete classes."""
        results, names = self.results, TaskColumns(self.results.task)
        leading_columns = [
            names.predicted,
            names.confidence,
            STATUS,
            names.review,
            names.checked,
            names.final,
            names.source,
        ]
        checked = {
            TaskColumns(task).checked: checks.current_values
            for task, checks in results.checks.items()
        }
        columns = results.predicted | results.derived | checked
        columns = {name: columns[name] for name in leading_columns} | columns
        required_columns, managed_columns = (
            set(map(casefold_name, columns)),
            set(map(casefold_name, record.columns)),
        )

        table = Table.from_database(db, record.layer)
        user_columns = [
            name
            for name in table.columns
            if casefold_name(name) in required_columns - managed_columns
        ]
        if not self.overwrite:
            require_no_column_conflict(source, user_columns, [])
        rename_conflicting_columns(db, table, user_columns)
        stale = [
            name
            for name in names.get_probability_columns(names.find_classes(record.columns))
            if casefold_name(name) not in required_columns
        ]
        remove_columns(db, table, stale, drop)
        add_columns(db, Table.from_database(db, record.layer), columns)
        retained_columns = [name for name in record.columns if not (drop and name in stale)]
        return replace(record, columns=list(dict.fromkeys([*retained_columns, *columns])))
