"""The commands."""

from typing import Annotated, Any

import typer

import roofcl
from roofcl import options as kinds
from roofcl.cli.parameters import register_command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich would double the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_INPUTS = typer.Argument(
    metavar="IMAGERY... FOOTPRINTS",
    help="Raster files, directories, globs, URLs or services, followed by the footprints.",
    show_default=False,
)


@register_command(
    app, kinds.RunOptions, "ortho.tif buildings.gpkg --labels roof_type -o roofs.gpkg"
)
def run(inputs: Annotated[list[str], _INPUTS], **options: Any) -> object:
    """Run all steps: tile, train, predict and report.

    With no --labels it classifies roof shapes. Completed steps are reused.
    """
    return roofcl.run(inputs[:-1], inputs[-1], **options)


@register_command(app, kinds.PageOptions, "--task material")
def label(**options: Any) -> object:
    """Label roofs in the browser, and audit the map's accuracy.

    Each annotation is saved immediately. Ctrl-C stops the server. The training options apply to the
    page's training button, and default to those of the task's last training.
    """
    with roofcl.label(**options) as page:
        print(f"Label at {page.address}\nPress Ctrl-C to stop the server.", flush=True)
        return page.wait()


@register_command(app, kinds.DemoOptions, "--folder roofcl-demo")
def demo(**options: Any) -> object:
    """Render a small town and classify it, without and then with labels."""
    return roofcl.demo(**options)


@register_command(app, kinds.TileOptions, "sheets/ buildings.gpkg")
def tile(inputs: Annotated[list[str], _INPUTS], **options: Any) -> object:
    """Extract a chip around each building into the workspace."""
    return roofcl.tile(inputs[:-1], inputs[-1], **options)


@register_command(app, kinds.PretrainOptions, "--method simclr --sampler clusters --minutes 10")
def pretrain(**options: Any) -> object:
    """Pretrain an encoder on the chips without labels. Run it again to resume."""
    return roofcl.pretrain(**options)


@register_command(
    app, kinds.FinetuneOptions, "--labels roof:material --classes concerte=concrete", as_json=True
)
def finetune(**options: Any) -> object:
    """Train a classifier, and score it on held-out spatial blocks.

    It starts from the latest pretrained encoder unless --weights or --backbone is set, and also
    trains on roof_checked in this workspace's outputs.
    """
    return roofcl.finetune(**options)


@register_command(
    app, kinds.PredictOptions, "--model model.safetensors ortho.tif buildings.gpkg", as_json=True
)
def predict(inputs: Annotated[list[str] | None, _INPUTS] = None, **options: Any) -> object:
    """Write each roof's type to a GeoPackage. With no inputs, classify the tiled buildings."""
    return (
        roofcl.predict(inputs[:-1], inputs[-1], **options) if inputs else roofcl.predict(**options)
    )


@register_command(app, kinds.TaskChoice, "--json", as_json=True)
def status(**options: Any) -> object:
    """Show the workspace's contents, what is out of date, and the next step."""
    return roofcl.status(**options)


@register_command(app, kinds.ReportOptions, "-o report.html")
def report(**options: Any) -> object:
    """Write one self-contained HTML page about the workspace."""
    return roofcl.report(**options)


@register_command(
    app,
    kinds.CompareOptions,
    "--labels roof_type --variant byol --variant 'simclr sampler=clusters'",
)
def compare(
    variant: Annotated[
        list[str] | None,
        typer.Option(
            help="A method or 'none', then pretrain options as name=value, and finetune options as "
            "finetune.name=value. Repeat for each variant. Default: none, byol and simclr.",
            show_default=False,
        ),
    ] = None,
    **options: Any,
) -> object:
    """Measure whether pretraining helps on your data."""
    return roofcl.compare(variant=variant or (), **options)


@register_command(app, kinds.InitialWeightsOptions, "--workdir for-the-gpu-node")
def fetch(**options: Any) -> object:
    """Store the initial weights in the workspace, for a machine with no network."""
    return roofcl.fetch(**options)


@register_command(app, kinds.ExportOptions, "-o roofs.onnx")
def export(**options: Any) -> object:
    """Write the model as ONNX, with its classes and chip settings."""
    return roofcl.export(**options)
