import pyogrio

from roofcl import progress
from roofcl.errors import translate_errors
from roofcl.options import DemoOptions, FilePath, PretrainOptions, Workdir
from roofcl.rendering.town import render_town
from roofcl.results import RunResult
from roofcl.scene.town_files import save_town
from roofcl.steps.run import run

_LABELLED_FRACTION = 0.4
_TRAINING_MINUTES = 2.0


@translate_errors()
def demo(
    *,
    workdir: Workdir = None,
    device: str = DemoOptions.device,
    weights: FilePath | None = None,
    epochs: int | None = None,
    folder: FilePath = DemoOptions.folder,
    buildings: int = DemoOptions.buildings,
) -> RunResult:
    """Render a small town and classify it with no labels, then with pretraining and labels.

    The workspace is inside `folder` unless `workdir` is set. The options are those of
    `roofcl demo`.
    """
    options = DemoOptions.from_arguments(locals())
    imagery, footprints = (
        options.folder / f"town-{options.buildings}{suffix}" for suffix in (".tif", ".gpkg")
    )
    if not (imagery.exists() and footprints.exists()):
        with progress.track_progress("Rendering a town", 1):
            save_town(render_town(options.buildings), imagery, footprints, _LABELLED_FRACTION)
    progress.log_message("These roofs are synthetic. Their scores do not apply to real imagery.")
    progress.log_message(
        "First, with no labels: the shipped model, as `roofcl run` uses it by default."
    )
    zero_shot_output = run(
        imagery,
        footprints,
        workdir=options.folder / "work-no-labels",
        output=options.folder / "roofs-no-labels.gpkg",
        device=options.device,
    ).predict.output
    columns = pyogrio.read_dataframe(zero_shot_output, layer=0, read_geometry=False)
    accuracy = (columns["roof_class"] == columns["truth"]).mean()
    progress.log_message(f"With no labels, {accuracy:.0%} of the roof shapes are correct.")
    progress.log_message(
        f"Now with contrastive pretraining, and labels for {_LABELLED_FRACTION:.0%} of the roofs."
    )
    return run(
        imagery,
        footprints,
        workdir=workdir or options.folder / "work",
        output=options.folder / "roofs.gpkg",
        labels="roof_type",
        method=PretrainOptions.method,
        weights=weights,
        epochs=options.epochs,
        minutes=None if options.epochs else _TRAINING_MINUTES,
        device=options.device,
    )
