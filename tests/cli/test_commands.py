"""Errors, help and machine-readable results."""

import json
import re
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
from safetensors.numpy import save_file

import roofcl
from roofcl.cli.commands import app
from roofcl.options import RunOptions
from tests.cli_runner import run_cli, run_python
from tests.factories import run_sql


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tile nothing.tif town.gpkg", "nothing.tif does not exist"),
        ("tile town.tif nothing.gpkg", "nothing.gpkg does not exist"),
        ("tile town.gpkg town.tif", "imagery first"),
        ("tile town.gpkg", "no imagery"),
        ("tile town.tif town.gpkg --layer roofs", 'no layer "roofs". Its layers: buildings'),
        ("tile town.tif town.gpkg --footprints-crs EPSG:2154", "overlaps"),
        ("tile town.tif town.gpkg --raster-crs nonsense", "not a CRS"),
        ("tile town.tif town.gpkg --bands 4,3,2", "has bands 1 to 3"),
        ("tile town.tif town.gpkg --size 5000", "32 to 512"),
        ("tile town.tif town.gpkg --id nope", 'no column "nope"'),
        ("tile town.tif town.gpkg --workdir town.tif", "town.tif"),
        ("run town.tif town.gpkg --labels rooftype", "Its columns: building, roof_type"),
        ("run town.tif town.gpkg -o town.gpkg", "is an input"),
        ("run town.tif town.gpkg -o roofs.shp", "must end in .gpkg"),
        ("run town.tif town.gpkg --shapes flat,domed", 'Invalid value "domed" for --shapes'),
        ("run town.tif town.gpkg --shapes flat,gabled --labels truth", "no labels"),
        ("pretrain --workdir empty", "roofcl tile"),
        ("pretrain --epochs 1 --minutes 1", "one of them"),
        ("pretrain --epochs 0", "1 or more"),
        ("pretrain --lr nan", "or more"),
        ("pretrain --method byol --pretext rotation", "simclr or scatsimclr, got byol"),
        ("pretrain --sampler labels", "--sampler clusters"),
        ("pretrain --adapter 8", "need --method scatsimclr"),
        ("pretrain --method scatsimclr --weights rendered", "random initialisation"),
        ("pretrain --backbone resnet19", "timm has no backbone"),
        ("pretrain --weights imagenet", "rendered, public, none"),
        ("pretrain --device cuda:9", "no cuda:9 device"),
        ("pretrain --without rotation", "crop, flip"),
        ("finetune --labels building", "ids or measurements"),
        ("finetune --labels truth --classes flat=,hipped=,pyramidal=", "at least two classes"),
        ("finetune --freeze", "need --labels"),
        ("predict --model town.tif", "not a roofcl model"),
        ("predict --task material", "no model"),
        ("export", "no model"),
        ("report --workdir empty", "roofcl tile"),
    ],
)
def test_invalid_input_prints_a_one_line_error(line, cause, tiled):
    exit_code, stdout, stderr = run_cli(*line.split())
    assert exit_code == 1 and not stdout
    assert stderr.startswith("Error: ") and stderr.count("\n") == 0 and cause in stderr


def test_corrupt_and_newer_format_files_report_an_error(tiled, model):
    Path("cut.safetensors").write_bytes(model.read_bytes()[:-999])
    save_file({}, "newer.safetensors", {"roofcl": '{"format": 99}'})
    assert "corrupt" in run_cli("predict", "--model", "cut.safetensors")[2]
    assert "Upgrade" in run_cli("predict", "--model", "newer.safetensors")[2]

    shard = next(tiled.contact_sheet.parent.glob("0*.npy"))
    shard.write_bytes(shard.read_bytes()[:500])
    assert "Run `roofcl tile` again" in run_cli("predict", "--model", model)[2]
    roofcl.tile("town.tif", "town.gpkg", size=48)
    roofcl.predict(model=model)
    run_sql("roofs.gpkg", "UPDATE roofcl_output SET format = 99")
    assert "Upgrade" in run_cli("predict", "--model", model)[2]
    for content, cause in (('{"format": 99}', "Upgrade"), ("{", "corrupt"), ("[]", "corrupt")):
        Path("roofcl-work/workspace.json").write_text(content)
        assert (
            cause in run_cli("status")[2] and cause in run_cli("tile", "town.tif", "town.gpkg")[2]
        )


def test_insufficient_disk_space_fails_before_tiling(town, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
    assert "--sample" in run_cli("tile", town.imagery, town.footprints)[2]
    assert not list(Path().rglob("*.npy"))


def test_json_results_and_piped_progress_output(tiled, monkeypatch):
    Path("roofcl-work").rename("moved")
    monkeypatch.setenv("ROOFCL_WORKDIR", "moved")
    _, stdout, stderr = run_cli(
        "finetune", "--labels", "truth", "--weights", "none", "--epochs", 1, "--json"
    )
    trained = json.loads(stdout)
    assert (
        sum(trained["labels"].values()) == 64 and "Fine-tuning" in stderr and "\x1b" not in stderr
    )
    assert json.loads(run_cli("predict", "--json")[1])["statuses"] == {"ok": 64}
    assert json.loads(run_cli("status", "--json")[1])["finetune"] == trained
    assert "macro-F1" in run_cli("status")[1]


@pytest.mark.parametrize("name", [entry.name for entry in app.registered_commands])
def test_each_command_has_an_example(name):
    assert f"Example:\n    roofcl {name} " in run_cli(name, "--help")[1]


def test_help_groups_the_options_and_lists_each_once():
    _, *groups = re.split(r"^(?=[A-Z][a-z ]+:$)", run_cli("run", "--help")[1], flags=re.MULTILINE)
    flags = {
        text.split(":")[0]: re.findall(r"^  \S* ?(--[\w-]+)", text, re.MULTILINE) for text in groups
    }
    assert "--labels" in flags["Task and labels"] and "--epochs" in flags["Training"]
    assert flags["General"] == ["--workdir", "--help"]
    assert sum(map(len, flags.values())) == len(fields(RunOptions)) + 2


def test_version_flag_prints_the_version():
    assert run_cli("--version")[1] == f"roofcl {roofcl.__version__}\n"


def test_help_status_and_predict_avoid_heavy_imports(tiled, model):
    script = """if True:
        import sys
        from roofcl.cli.app import app
        predict = ["predict", "--device", "cpu", "--model", sys.argv[1]]
        for arguments, unwanted in (["--help"], "numpy"), (["status"], "numpy"), (predict, "torch"):
            app(arguments, standalone_mode=False)
            assert unwanted not in sys.modules, arguments
        from roofcl import label
        assert "torch" not in sys.modules
    """
    process = run_python(script, model)
    assert process.returncode == 0, process.stderr


def test_moved_workspace_trains_silently_without_gdal(tiled, model):
    roofcl.predict(model=model)
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'dome' WHERE building < 4")
    roofcl.predict(model=model)
    shutil.move("roofcl-work", "node/work")
    script = """if True:
        import sys
        for name in "rasterio", "geopandas", "pyogrio", "shapely", "pyproj", "torchgeo":
            sys.modules[name] = None
        import roofcl
        roofcl.pretrain(workdir="node/work", weights="none", epochs=1)
        result = roofcl.finetune(workdir="node/work", labels="roof_type", epochs=1)
        assert result.labels["dome"] == 3
    """
    process = run_python(script)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
