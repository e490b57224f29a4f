"""Behaviour specific to Windows and macOS, simulated."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
import torch

import roofcl
from footprints.geopackage import make_sqlite_uri
from roofcl.inference import loading
from roofcl.train.checkpoints import History, load_checkpoint, save_checkpoint
from tests.cli_runner import ROOFCL
from tests.factories import FAST_TRAINING_OPTIONS, capture_messages, read_column, run_sql


@pytest.mark.skipif(sys.platform == "win32", reason="takes //folder for /folder")
def test_sqlite_opens_a_file_on_a_network_drive(tmp_path):
    run_sql("a b#%.gpkg", "CREATE TABLE roofs (kind)")
    path = PureWindowsPath(f"/{tmp_path}/a b#%.gpkg")
    assert path.drive.startswith("\\\\")
    with closing(sqlite3.connect(f"{make_sqlite_uri(path)}?mode=ro", uri=True)) as db:
        assert db.execute("SELECT name FROM sqlite_master").fetchall() == [("roofs",)]
    assert make_sqlite_uri(PureWindowsPath(r"C:\a.gpkg")) == "file:///C:/a.gpkg"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loaded_checkpoint_is_not_memory_mapped(tmp_path):
    module = torch.nn.Linear(2, 2)
    optimiser = torch.optim.AdamW(module.parameters(), fused=True)
    module(torch.ones(2)).sum().backward()
    optimiser.step()
    save_checkpoint(tmp_path / "a.checkpoint", module, optimiser, History())
    load_checkpoint(tmp_path / "a.checkpoint", module, optimiser)
    assert "a.checkpoint" not in Path("/proc/self/maps").read_text()


def test_unusable_nvidia_gpu_falls_back_to_8_bit_inference(
    model, tiled, cleared_device_cache, monkeypatch
):
    roofcl.predict(model=model, device="cpu", output="cpu.gpkg")
    monkeypatch.setattr("roofcl.scene.predictor._MIN_BUILDINGS_FOR_GPU", 0)
    monkeypatch.setattr(loading.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with capture_messages() as messages:
        roofcl.predict(model=model, output="roofs.gpkg")
    assert read_column("roof_confidence") == read_column("roof_confidence", "cpu.gpkg")
    assert "built for the CPU only" in messages[0]


def test_status_prints_non_latin_classes_on_a_cp1252_console(tiled):
    run_sql("town.gpkg", "UPDATE buildings SET truth = '平屋顶' WHERE truth = 'flat'")
    roofcl.finetune(labels="truth", **FAST_TRAINING_OPTIONS)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = subprocess.run([*ROOFCL, "status"], capture_output=True, env=environment)
    assert process.returncode == 0 and b"gabled" in process.stdout
