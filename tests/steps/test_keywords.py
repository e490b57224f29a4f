"""The public functions declare the commands' options as explicit, typed keywords."""

import inspect
from dataclasses import dataclass, fields
from pathlib import Path

import pytest

import roofcl
from roofcl import options
from roofcl.parsing import Preset, TorchgeoWeights
from tests.cli_runner import run_python
from tests.factories import FAST_TRAINING_OPTIONS, run_sql


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(options.LabelOptions, options.AugmentOptions):
    pass


NAMES = ["compare", "demo", "export", "finetune", "predict", "pretrain", "report", "run", "tile"]
OPTIONS = {name: getattr(options, f"{name.title()}Options") for name in NAMES} | {
    "label": options.PageOptions,
    "status": options.TaskChoice,
    "fetch": options.InitialWeightsOptions,
    "RoofChips": DatasetOptions,
}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_is_a_typed_keyword_with_the_cli_default(name):
    parameters = inspect.signature(getattr(roofcl, name)).parameters.values()
    assert all(parameter.annotation is not parameter.empty for parameter in parameters)
    keywords = {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind == parameter.KEYWORD_ONLY and parameter.name not in ("workdir", "variant")
    }
    assert keywords == {
        option_field.name: option_field.default for option_field in fields(OPTIONS[name])
    }


def test_mapping_values_are_not_split_at_separators(tiled):
    run_sql("town.gpkg", "UPDATE buildings SET truth = 'tile, clay=red' WHERE truth = 'flat'")
    first = roofcl.finetune(
        labels="truth", classes={"tile, clay=red": "a, b=c"}, **FAST_TRAINING_OPTIONS
    )
    assert "a, b=c" in first.classes and roofcl.finetune(**FAST_TRAINING_OPTIONS).reused
    roofcl.predict()
    assert run_sql(
        "roofs.gpkg", "SELECT DISTINCT roof_final FROM buildings WHERE truth LIKE 't%'"
    ) == [("a, b=c",)]


@pytest.mark.parametrize(
    ("value", "parsed"),
    [
        ("none", Preset.none),
        (Path("none"), Path("none")),
        ("a.safetensors", Path("a.safetensors")),
        ("ResNet18_Weights.A", TorchgeoWeights("ResNet18_Weights.A")),
    ],
)
def test_weights_parsing_is_idempotent(value, parsed):
    parsed_options = options.InitialWeightsOptions.parse({"weights": value})
    assert parsed_options == options.InitialWeightsOptions.parse(vars(parsed_options))
    assert (type(parsed_options.weights), parsed_options.weights) == (type(parsed), parsed)


def test_importing_roofcl_exposes_results():
    assert run_python("import roofcl; roofcl.results.TileResult").returncode == 0
