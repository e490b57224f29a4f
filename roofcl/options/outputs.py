"""The options of the commands that write a file or serve a page."""

from dataclasses import dataclass
from pathlib import Path

from roofcl.errors import RoofclError
from roofcl.options.inputs import ClusterOptions, InputOptions, LabelColumn, TaskChoice, TileOptions
from roofcl.options.training import (
    AugmentOptions,
    AuxiliaryDataOptions,
    DeviceOptions,
    MethodChoice,
    ShapeOptions,
    TrainingOptions,
)
from roofcl.parsing import Options, Preset, Weights, define_option, parse_weights

DEFAULT_OUTPUT = Path("roofs.gpkg")
PLANES_REQUIREMENT = "it requires the default backbone, --weights rendered and --rendered-roofs"


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    output: Path | None = define_option(
        None,
        f"The GeoPackage to write. Default: {DEFAULT_OUTPUT}, or these footprints' last output.",
        flag="-o",
    )
    overwrite: bool = define_option(
        False, "Replace an unrelated file, or results from other imagery."
    )
    planes: bool = define_option(False, "Also write each roof's planes, as a separate layer.")

    def check(self) -> None:
        _require_suffix(self.output, ".gpkg")


@dataclass(frozen=True, kw_only=True)
class ModelOptions(TaskChoice):
    model: Path | None = define_option(None, "A model file. Default: the task's latest.")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(
    InputOptions, ClusterOptions, DeviceOptions, ModelOptions, OutputOptions, LabelColumn
):
    exact: bool = define_option(
        False, "Use full precision and all test-time augmentations for every roof. Slower."
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(TileOptions, TrainingOptions, AuxiliaryDataOptions, AugmentOptions, OutputOptions):
    method: MethodChoice | None = define_option(
        None,
        "Pretrain with this contrastive method first. Default: pretrain only with labels on CUDA.",
    )

    def check(self) -> None:
        is_default_backbone = self.backbone in (None, "roofnet") and self.method != "scatsimclr"
        has_supported_weights = self.weights in (None, Preset.rendered) or isinstance(
            self.weights, Path
        )
        if self.planes and not (
            is_default_backbone and has_supported_weights and self.rendered_roofs
        ):
            raise RoofclError(f"This model would not support --planes: {PLANES_REQUIREMENT}.")


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Options):
    port: int | None = define_option(
        None, "The port to listen on. Default: any free port.", least=0
    )
    browser: bool = define_option(True, "Open the page in the browser.")

    def check(self) -> None:
        if (self.port or 0) >= 2**16:
            raise RoofclError(f"--port must be below {2**16}, got {self.port}.")


@dataclass(frozen=True, kw_only=True)
class PageOptions(ServerOptions, TaskChoice, TrainingOptions, ShapeOptions):  # type: ignore[misc]
    """Options of `label`. The training options apply to the page's training button."""


@dataclass(frozen=True, kw_only=True)
class DemoOptions(DeviceOptions):
    folder: Path = define_option(Path("roofcl-demo"), "The directory for the town and its results.")
    buildings: int = define_option(400, "The number of buildings in the town.", least=30)
    epochs: int | None = define_option(
        None, "The number of epochs in each training stage.", least=1
    )
    weights: Weights | None = define_option(
        None, "The initial weights of the labelled run. See `run --weights`.", parser=parse_weights
    )


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ModelOptions):
    output: Path = define_option(Path("roofs.onnx"), "The ONNX file to write.", flag="-o")
    overwrite: bool = define_option(False, "Replace a file that roofcl did not write.")

    def check(self) -> None:
        _require_suffix(self.output, ".onnx")


@dataclass(frozen=True, kw_only=True)
class ReportOptions(TaskChoice):
    output: Path | None = define_option(
        None, "The HTML file to write. Default: in the workspace.", flag="-o"
    )
    overwrite: bool = define_option(False, "Replace a file that roofcl did not write.")

    def check(self) -> None:
        _require_suffix(self.output, ".html")


def _require_suffix(output: Path | None, suffix: str) -> None:
    """Raise `RoofclError` unless `output` is None or ends in `suffix`.

    This also guards against passing an input file as the output.
    """
    if output and output.suffix.lower() != suffix:
        raise RoofclError(f"The output {output} must end in {suffix}.")
