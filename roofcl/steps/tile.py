from roofcl.data.inputs import Footprints, Imagery, Inputs
from roofcl.errors import translate_errors
from roofcl.options import (
    Area,
    Framing,
    IntegerList,
    LabelOptions,
    LabelSource,
    TileOptions,
    Workdir,
)
from roofcl.results import TileResult
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.scene.scene import Scene
from roofcl.scene.tiling import tile_scene
from roofcl.workspace.workspace import Workspace


@translate_errors()
def tile(
    imagery: Imagery,
    footprints: Footprints,
    *,
    workdir: Workdir = None,
    layer: str | None = None,
    raster_crs: str | int | None = None,
    footprints_crs: str | int | None = None,
    bands: IntegerList | None = None,
    zoom: int | None = None,
    area: Area | None = None,
    id: str | None = None,
    encoding: str | None = None,
    align: bool = TileOptions.align,
    scheduler: str | None = None,
    labels: str | None = None,
    labels_from: LabelSource | None = None,
    size: int = TileOptions.size,
    framing: Framing = TileOptions.framing,
    sample: int | None = None,
) -> TileResult:
    """Extract a chip around each building, and store it in the workspace.

    `imagery` is a file, directory, glob, URL or service URL, or a list of them. `footprints` is a
    file or a GeoDataFrame. The options are those of `roofcl tile`.
    """
    options, workspace = (
        TileOptions.from_arguments(save_geometry_arguments(locals())),
        Workspace(workdir),
    )
    inputs = Inputs.from_arguments(imagery, footprints, options, workspace.root / "inputs")
    return tile_scene(workspace, Scene(inputs), options, LabelOptions.from_arguments(vars(options)))
