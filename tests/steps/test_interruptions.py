"""An interrupted command loses no data, and rerunning it gives the same result."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import roofcl
from roofcl.scene import predictor
from tests.cli_runner import ROOFCL, run_cli, run_python
from tests.factories import read_column, run_sql
from tiles import cells

TRAINING_FLAGS = "--epochs 1 --device cpu --batch-size 16"
PIPELINE_COMMANDS = [
    "tile town.tif town.gpkg --size 32",
    f"pretrain --backbone test_resnet --weights none {TRAINING_FLAGS}",
    f"finetune --labels truth --no-rendered-roofs {TRAINING_FLAGS}",
    "predict",
    "predict town.tif town.gpkg",
    "export",
    "report",
    "run town.tif town.gpkg --size 32 --labels roof_type --backbone test_resnet --weights none "
    + TRAINING_FLAGS,
]

OTHER_COMMANDS = [
    "fetch --backbone test_resnet",
    "compare --labels truth --variant byol --backbone test_resnet --shares 50 --seeds 1 "
    + TRAINING_FLAGS,
    "demo --buildings 30 --epochs 1 --weights none --folder roofcl-work/demo",
]


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has imported torch")
def test_every_command_resumes_after_interruption(town, monkeypatch):
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "OMP_NUM_THREADS": "1",
    }
    for directory in ("calm", "stormy"):
        os.mkdir(directory)
        for file in (town.imagery, town.footprints):
            shutil.copy(file, directory)
    interrupted = subprocess.run(
        [sys.executable, "-m", "tests.steps.interrupter", *PIPELINE_COMMANDS, *OTHER_COMMANDS],
        cwd="stormy",
        env=environment,
        capture_output=True,
        text=True,
    )
    assert interrupted.returncode == 0, interrupted.stderr
    attempts = [int(line.split()[1]) for line in interrupted.stdout.splitlines()]
    assert len(attempts) == len(PIPELINE_COMMANDS + OTHER_COMMANDS) and min(attempts) >= 1

    monkeypatch.chdir("calm")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert [run_cli(*line.split())[0] for line in PIPELINE_COMMANDS] == [0] * len(
            PIPELINE_COMMANDS
        )
    finally:
        torch.set_num_threads(thread_count)
    assert read_column("roof_confidence", "../stormy/roofs.gpkg") == read_column("roof_confidence")
    assert sorted(os.listdir("../stormy")) == sorted(os.listdir())


def test_resumed_predict_skips_completed_cells(town, model, monkeypatch):
    monkeypatch.setattr(cells, "CELL_SIDE", 256)
    extract_chips, sizes = predictor.extract_chips, []

    def count_and_extract(cell):
        sizes.append(len(cell.outlines))
        if len(sizes) == 8:
            raise KeyboardInterrupt
        return extract_chips(cell)

    monkeypatch.setattr(predictor, "extract_chips", count_and_extract)
    monkeypatch.setattr("roofcl.parallel.get_cpu_count", lambda: 1)
    assert run_cli("predict", town.imagery, town.footprints, "--model", model)[0] == 130
    count_before_resume = sum(sizes)
    assert roofcl.predict(town.imagery, town.footprints, model=model).statuses == {"ok": 64}
    assert sum(sizes) - count_before_resume < 40


def test_worker_processes_exit_when_parent_is_killed():
    script = (
        "import os, time; from roofcl.parallel import starmap_in_processes\n"
        "for _ in starmap_in_processes(time.sleep, [(0,), (999,), (999,)]): os.kill(os.getpid(), 9)"
    )
    # This returns only when no worker holds the pipes open any more.
    assert run_python(script).returncode == -signal.SIGKILL


@pytest.mark.parametrize("output", ["roofs.gpkg", "new.gpkg"])
def test_file_size_limit_leaves_output_intact(output, tiled, model):
    roofcl.predict(model=model)
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'dome', roof_class = 'old'")

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = subprocess.run(
        [*ROOFCL, "predict", "--model", model, "-o", output],
        capture_output=True,
        text=True,
        preexec_fn=limit_file_size,
    )
    assert (
        process.returncode == 1 and "Traceback" not in process.stderr and "disk" in process.stderr
    )
    assert set(read_column("roof_checked || roof_class").values()) == {"domeold"}
    assert roofcl.predict(model=model, output=output).checks == 64


@pytest.mark.parametrize(
    ("lock", "line"),
    [
        ("roofcl-work/locks/pretrain", "pretrain --weights none"),
        ("roofcl-work/locks/finetune", "finetune --labels truth --weights none"),
        ("roofcl-work/locks/finetune", "tile town.tif town.gpkg"),
        (".roofs.gpkg.roofcl/lock", "predict --model m.safetensors"),
    ],
)
def test_concurrent_writer_is_rejected(lock, line, tiled, model):
    shutil.copy(model, "m.safetensors")
    with FileLock(lock):
        exit_code, _, stderr = run_cli(*line.split())
    assert exit_code == 1 and "Another roofcl command" in stderr
