"""Update the workspace's labels and checks from their source files, before any training."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from roofcl import progress
from roofcl.data.chips import Chips
from roofcl.data.label_files import resolve_label_file
from roofcl.data.labels import read_chip_labels
from roofcl.options import LabelOptions, TileOptions
from roofcl.workspace.workspace import Workspace

if TYPE_CHECKING:
    from roofcl.scene.scene import Scene


def load_synced_chips(
    workspace: Workspace, options: LabelOptions, scene: "Scene | None" = None
) -> Chips:
    """Import labels and checks from the source files, and return the chips.

    Missing files, or all files if GDAL is not installed, fall back to the workspace's cached
    copies.
    """
    chips = Chips(workspace)
    if not can_read_sources():
        return chips
    from roofcl.scene.edits import warn_edited_labels, warn_edited_results
    from roofcl.scene.labels import join_labels
    from roofcl.scene.scene import Scene
    from roofcl.scene.sync import sync_checks, sync_labels

    scene = scene or Scene(chips.inputs)
    footprints = scene.buildings if chips.inputs.has_footprints() else None
    if footprints:
        sync_labels(chips, scene)
        options = resolve_label_file(options, footprints.columns, workspace)
        if options.labels_from:
            join_labels(footprints, options, workspace).save(workspace, options)
    elif options.labels_from:
        progress.log_message(
            f"Cannot rejoin {options.labels_from.name}: the footprints are unavailable. "
            "Using its cached labels."
        )
    for layer in sync_checks(workspace, footprints, chips.inputs.options.id)[1]:
        warn_edited_results(layer, options.task)
        if options.labels and not options.labels_from and layer.rows is not footprints:
            labels = read_chip_labels(chips, options)
            warn_edited_labels(layer, options.task, options.labels, chips.building_keys, labels)
    return chips


def extend_and_sync_chips(workspace: Workspace, options: LabelOptions) -> Chips:
    """Like `load_synced_chips`, but first add newly labelled or checked buildings to a sample."""
    chips = Chips(workspace)
    if not (chips.sample and can_read_sources() and chips.inputs.is_available()):
        return load_synced_chips(workspace, options)
    from roofcl.scene.scene import Scene
    from roofcl.scene.tiling import tile_scene

    scene = Scene(chips.inputs)
    options = resolve_label_file(options, scene.buildings.columns, workspace)
    tile_options = TileOptions(
        size=chips.spec.size, framing=chips.spec.framing, sample=chips.sample
    )
    tile_scene(workspace, scene, tile_options, options)
    return load_synced_chips(workspace, options, scene)


def can_read_sources() -> bool:
    return all(
        find_spec(name) for name in ("pyogrio", "rasterio", "geopandas", "shapely", "pyproj")
    )
