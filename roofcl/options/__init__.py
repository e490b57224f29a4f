"""Every option, with its default and its help. The command line and Python both read these."""

from roofcl.options.inputs import (
    ClusterOptions,
    Codes,
    FileOptions,
    Framing,
    InputOptions,
    LabelColumn,
    LabelOptions,
    TaskChoice,
    TileOptions,
)
from roofcl.options.keywords import Area, Augment, FilePath, Numbers, Renames, Words, Workdir
from roofcl.options.outputs import (
    DEFAULT_OUTPUT,
    PLANES_NEED,
    DemoOptions,
    ExportOptions,
    ModelOptions,
    OutputOptions,
    PageOptions,
    PredictOptions,
    ReportOptions,
    RunOptions,
    ServerOptions,
)
from roofcl.options.training import (
    AUGMENTATIONS,
    Adapter,
    AidOptions,
    AugmentOptions,
    CompareOptions,
    DeviceOptions,
    FinetuneOptions,
    LabelSampler,
    MethodName,
    PretextName,
    PretrainOptions,
    Recipe,
    Sampler,
    ShapeOptions,
    StartOptions,
    TrainingOptions,
    ViewOptions,
)

DEFAULT_WORKDIR = "roofcl-work"
WORKDIR_VARIABLE = "ROOFCL_WORKDIR"

__all__ = [
    "AUGMENTATIONS", "DEFAULT_OUTPUT", "DEFAULT_WORKDIR", "PLANES_NEED", "WORKDIR_VARIABLE",
    "Adapter", "AidOptions", "Area", "Augment", "AugmentOptions", "ClusterOptions", "Codes",
    "CompareOptions", "DemoOptions", "DeviceOptions", "ExportOptions", "FileOptions", "FilePath",
    "FinetuneOptions", "Framing", "InputOptions", "LabelColumn", "LabelOptions", "LabelSampler",
    "MethodName", "ModelOptions", "Numbers", "OutputOptions", "PageOptions", "PredictOptions",
    "PretextName", "PretrainOptions", "Recipe", "Renames", "ReportOptions", "RunOptions", "Sampler",
    "ServerOptions", "ShapeOptions", "StartOptions", "TaskChoice", "TileOptions", "TrainingOptions",
    "ViewOptions", "Words", "Workdir",
]  # fmt: skip
