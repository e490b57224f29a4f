"""CPU smoke tests of the benchmarks, which must also run on a bare GPU node."""

import numpy as np
import torch

import roofcl
from benchmarks import time_to_score, training
from benchmarks.contestants import training_jobs
from benchmarks.generated import JPEG, generate_scene
from benchmarks.gpu import __main__ as gpu
from roofcl.comparison.trials import Split
from roofcl.data.labels import read_labels
from roofcl.options import LabelOptions
from tests.cli_runner import run_python


def test_every_training_implementation_runs():
    setup = training_jobs.Setup(torch.device("cpu"), size=32, batch_size=16, steps=1)
    outcomes = {
        name: implementation()()
        for _, _, implementations in training.make_benchmarks(setup, training.TASKS, compiled=False)
        for name, implementation in implementations.items()
    }
    assert {"roofcl", "lightly", "kymatio", "kymatio, float32", "albumentations"} <= outcomes.keys()
    assert isinstance(
        training_jobs.make_roofcl_job(setup, "byol", training.RESNET, resident=False)(), float
    )


def test_gpu_benchmarks_run_without_gdal(request):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(sys.argv[1:]))\n"
        "import benchmarks.gpu.__main__, benchmarks.training, tests.train.test_cuda\n"
        "from benchmarks.gpu.every_method import main\n"
        "sys.argv[1:] = '--tiny', '--device', 'cpu'; main()"
    )
    blocked_modules = "rasterio", "geopandas", "pyogrio", "shapely", "pyproj"
    process = run_python(script, *blocked_modules, cwd=request.config.rootpath)
    assert process.returncode == 0, process.stderr
    assert "| scatsimclr |" in process.stdout


def test_gpu_runner_reports_pass_failure_and_timeout():
    assert gpu.run_module(["this"], 60, {}) == "passed"
    assert gpu.run_module(["no_such_module"], 60, {}) == "FAILED"
    assert gpu.run_module(["timeit", "while True: pass"], 0.1, {}) == "OUT OF TIME"


def test_time_to_score_reports_initial_and_trained_scores(
    tiled, tiny_pretrained_weights, monkeypatch, capsys
):
    monkeypatch.setattr(time_to_score, "_ROOFCL_FRACTIONS", [1])
    monkeypatch.setattr(time_to_score, "_EVALUATION_FRACTIONS", [1])
    chips = roofcl.open_chips()
    split = Split(chips, read_labels(chips, LabelOptions(labels="truth")))
    one_hot = np.eye(len(split.labels.classes))[split.labels.targets]
    assert time_to_score.compute_knn_score(split, one_hot.__getitem__) == 1
    time_to_score.compare_training_curves(split, torch.device("cpu"), minutes=0.001)
    stdout = capsys.readouterr().out
    assert stdout.count("| roofcl |") == stdout.count("| lightly, ") == 2


def test_generated_scene_can_be_tiled(tmp_path):
    scene = generate_scene(tmp_path / "scene", 2, 512, 0.2, 20, **JPEG)
    assert roofcl.tile(scene.imagery, scene.footprints).chips == len(scene) == 20
