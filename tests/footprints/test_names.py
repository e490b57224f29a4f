"""File and class names with special or non-ASCII characters."""

import os
import shutil
from pathlib import Path

import geopandas
import pytest

import roofcl
from tests.cli_runner import run_cli
from tests.factories import FAST_TRAINING_OPTIONS, read_column, run_sql, set_check


@pytest.mark.parametrize("name", ["!new/c.geojson", "!new/c.shp", "new/c!.gpkg", "!new/c;1.fgb"])
def test_path_with_exclamation_mark_resolves_literally(name, town, model):
    frame = geopandas.read_file(town.footprints)
    for directory, row_count in (("all", 64), ("new", 5)):
        os.mkdir(directory)
        frame.iloc[:row_count].to_file(f"{directory}/c{Path(name).suffix}")
    Path(name).parent.mkdir(exist_ok=True)
    for file in Path("all").iterdir():
        file.rename(Path(name).with_suffix(file.suffix))
    initial_paths = sorted(Path("new").iterdir())
    for _ in range(2):
        result = roofcl.predict(town.imagery, name, model=model, output="!new/out!.gpkg")
        assert len(read_column("roof_class", "!new/out!.gpkg", result.layer)) == 64
    assert sorted(Path("new").iterdir()) == initial_paths


@pytest.mark.parametrize(
    "line",
    [
        "tile town.tif {}.gpkg",
        "tile town.tif town.gpkg --workdir {}",
        "predict --model m.safetensors -o {}2.gpkg",
        "predict --model {}.safetensors",
    ],
)
def test_non_utf8_path_reports_error(line, tiled, model):
    name = os.fsdecode(b"D\xe4cher")
    shutil.copy("town.gpkg", f"{name}.gpkg")
    for stem in (name, "m"):
        shutil.copy(model, f"{stem}.safetensors")
    exit_code, _, stderr = run_cli(*line.format(name).split())
    assert exit_code == 1 and "cher" in stderr and "not valid UTF-8" in stderr


@pytest.mark.parametrize(
    "spellings",
    [
        ("Ärmel", "ärmel"),
        ("ΤΡΟΥΛΟΣ", "τρουλος"),
        ("KIRMA", "k\u0131rma"),
        ("Große", "GROSSE"),
        ("Вальма", "вальма"),
        ("平屋顶", "平屋顶"),
        ("छप्पर", "छप्पर"),
        ("شیروانی\u200cدار", "شیروانی\u200cدار"),
        ("Half hipped", "half_hipped"),
    ],
)
def test_unicode_class_is_stable_across_reruns_and_spellings(spellings, tiled):
    run_sql("town.gpkg", "UPDATE buildings SET roof_type = 'gabled'")
    for index, name in enumerate(spellings):
        run_sql("town.gpkg", "UPDATE buildings SET roof_type = ? WHERE fid < 12", name)
        finetune_result = roofcl.finetune(labels="roof_type", freeze=True, **FAST_TRAINING_OPTIONS)
        assert finetune_result.labels == {name: 11 + index, "gabled": 53 - index}
        roofcl.predict()
        set_check(spellings[0], 20)
        roofcl.predict()
        assert read_column("roof_final")[20] == name
        query = "SELECT name FROM pragma_table_info('buildings') WHERE name LIKE 'roof_p%'"
        assert len(run_sql("roofs.gpkg", query)) == 2
        assert None not in read_column(f'"roof_p_{name}" + 0').values()
