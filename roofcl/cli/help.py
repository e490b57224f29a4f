"""Group a command's options in `--help` by the class that declares them."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from roofcl import options as kinds
from roofcl.parsing import Options

_GENERAL = "General"
# In display order. The research options, from "Model" on, come last.
_GROUPS: dict[str, tuple[type[Options], ...]] = {
    "Page": (kinds.ServerOptions,),
    "Inputs": (kinds.FileOptions, kinds.InputOptions),
    "Task and labels": (
        kinds.TaskChoice,
        kinds.LabelColumn,
        kinds.LabelOptions,
        kinds.ShapeOptions,
    ),
    "Output": (kinds.OutputOptions, kinds.ExportOptions, kinds.ReportOptions),
    "Prediction": (kinds.ModelOptions, kinds.PredictOptions),
    "Demo": (kinds.DemoOptions,),
    "Chips": (kinds.TileOptions,),
    "Hardware": (kinds.DeviceOptions, kinds.ClusterOptions),
    _GENERAL: (),
    "Model": (kinds.InitialWeightsOptions,),
    "Method": (kinds.PretrainOptions, kinds.RunOptions),
    "Comparison": (kinds.CompareOptions,),
    "Training": (
        kinds.TrainingOptions,
        kinds.AuxiliaryDataOptions,
        kinds.FinetuneOptions,
    ),
    "Augmentation": (kinds.AugmentOptions, kinds.ViewOptions),
}


def get_help_group(options: type[Options], name: str) -> str:
    """Return the help group of option `name`, from the base of `options` that first declares it."""
    declaring_classes = [
        base_class
        for base_class in options.__mro__
        if name in vars(base_class).get("__annotations__", ())
    ]
    return next(
        (
            title
            for title, group_classes in _GROUPS.items()
            if declaring_classes[-1] in group_classes
        ),
        _GENERAL,
    )


class GroupedCommand(TyperCommand):
    """A command with grouped plain-text help. Typer's rich help has groups but is twice as slow."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                is_argument = parameter.param_type_name == "argument"
                title = getattr(parameter, "rich_help_panel", None) or _GENERAL
                groups["Arguments" if is_argument else title].append(record)
        for title in filter(groups.__contains__, ["Arguments", *_GROUPS]):
            with formatter.section(title):
                formatter.write_dl(groups[title])
