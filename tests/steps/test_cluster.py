"""Dask workers and DDP ranks, as real processes on this machine."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import torch
from lightning.fabric.plugins import Precision

import roofcl
from roofcl.data.step import Step
from roofcl.options import PretrainOptions
from roofcl.train.distributed import launch
from roofcl.train.pretrain import Pretraining
from tests.cli_runner import ROOFCL, run_cli, wait_until
from tests.factories import read_column, tile_and_read_chips
from tiles import cells


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_dask_result_equals_local_result_after_a_worker_is_killed(
    town, model, monkeypatch, tmp_path
):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cells, "_MAX_CELL_BYTES", 4 * 96**2)
    port = find_free_port()
    address, loopback_arguments = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with ExitStack() as stack:

        def start_dask(*arguments):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *loopback_arguments],
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", str(port))
        workers = [start_dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with distributed.Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        chips = tile_and_read_chips(town.imagery, town.footprints, scheduler=address)

        def kill_first_worker():
            wait_until(lambda: any(tmp_path.glob(".roofs.gpkg.roofcl/*/0*.npz")))
            workers[0].kill()

        kill_thread = threading.Thread(target=kill_first_worker)
        kill_thread.start()
        roofcl.predict(town.imagery, town.footprints, model=model, scheduler=address, device="cpu")
        kill_thread.join()
        assert workers[0].wait(timeout=5) < 0
    np.testing.assert_array_equal(
        chips, tile_and_read_chips(town.imagery, town.footprints, workdir="local")
    )
    roofcl.predict(town.imagery, town.footprints, model=model, output="local.gpkg", device="cpu")
    assert read_column("roof_confidence") == read_column("roof_confidence", "local.gpkg")


def test_unreachable_scheduler_reports_an_error(town, monkeypatch):
    monkeypatch.setattr("roofcl.parallel._CONNECT_TIMEOUT_SECONDS", 0.2)
    exit_code, _, stderr = run_cli(
        "tile", town.imagery, town.footprints, "--scheduler", f"127.0.0.1:{find_free_port()}"
    )
    assert exit_code == 1 and "dask scheduler" in stderr


def save_losses_and_gradients(chips, fabric):
    """Save each method's loss and gradient for one global batch of 8, with deterministic views."""
    results, fabric.strategy.precision = {}, Precision()
    fabric._precision = fabric.strategy.precision  # float32 on every CPU
    for method in ("simclr", "byol"):
        options = PretrainOptions(
            method=method,
            backbone="test_resnet",
            weights="none",
            batch_size=8,
            device="cpu",
            without=("crop", "flip", "colour", "grey", "affine"),
        )
        objective = Pretraining.plan(chips, options, None).build_objective().eval()
        step = Step(0, 0, 0, fabric.global_rank, fabric.world_size)
        batch = objective.get_batch(step)
        assert len(batch["rows"]) == 8 // fabric.world_size
        objective.attach(fabric)
        model = fabric.setup(objective)
        loss = model(batch, step)["loss"]
        fabric.backward(loss)
        gradient = torch.cat([p.grad.flatten() for p in objective.parameters() if p.requires_grad])
        results[method] = fabric.all_reduce(loss.detach()).item(), gradient
    fabric.save(f"{fabric.world_size}.pt", results)


def test_two_ranks_match_single_rank_loss_and_gradient(tiled):
    for rank_count in (1, 2):
        launch(
            partial(save_losses_and_gradients, roofcl.open_chips()), torch.device("cpu"), rank_count
        )
    single_rank, two_ranks = torch.load("1.pt"), torch.load("2.pt")
    for method, (loss, gradient) in single_rank.items():
        assert two_ranks[method][0] == pytest.approx(loss, rel=1e-5)
        assert (two_ranks[method][1] - gradient).norm() < 1e-2 * gradient.norm()


def test_devices_torchrun_and_slurm_train_the_same_encoder(tiled):
    options = [
        "--method",
        "simclr",
        "--backbone",
        "test_resnet",
        "--weights",
        "none",
        "--epochs",
        "2",
        "--batch-size",
        "16",
        "--device",
        "cpu",
    ]
    roofcl.tile("town.tif", "town.gpkg", size=48, workdir="spawned")
    assert run_cli("pretrain", *options, "--devices", 2, "--workdir", "spawned")[0] == 0
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        str(find_free_port()),
    ]
    process = subprocess.run(
        [*torchrun, "-m", "roofcl", "pretrain", *options],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr

    roofcl.tile("town.tif", "town.gpkg", size=48, workdir="slurm")
    slurm_environment = (
        os.environ
        | {  # as `srun -n 2` sets them, in a job that Fabric treats as interactive
            "SLURM_JOB_NAME": "bash",
            "SLURM_NTASKS": "2",
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_STEP_NODELIST": "127.0.0.1",
            "MASTER_PORT": str(find_free_port()),
        }
    )
    command_line = [*ROOFCL, "pretrain", *options, "--workdir", "slurm"]
    tasks = [
        subprocess.Popen(command_line, env=slurm_environment | {"SLURM_PROCID": rank})
        for rank in "01"
    ]
    assert [task.wait(300) for task in tasks] == [0, 0]

    spawned = roofcl.status(workdir="spawned").pretrain
    for name in ("roofcl-work", "slurm"):
        launched = roofcl.status(workdir=name).pretrain
        assert spawned.steps == launched.steps == 8
        assert spawned.loss == pytest.approx(launched.loss, rel=0.02)
