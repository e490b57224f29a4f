"""Run commands while injecting a failure at each write in turn.

Each attempt is a fork of this process, so torch is imported only once. Attempt n fails at its n-th
write by SIGKILL, Ctrl-C or a full disk, in rotation, and n increases until the command succeeds.
After each attempt, all existing results must still open.
"""

import errno
import itertools
import os
import signal
import sqlite3
import sys
import traceback
from contextlib import closing

import torch

import roofcl
from footprints import results
from roofcl.models import downloads
from roofcl.models.model_file import read_info
from roofcl.output import write
from roofcl.train import loop
from tests.cli_runner import run_cli


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


EXIT_CODES = {kill_process: -signal.SIGKILL, raise_keyboard_interrupt: 130, raise_disk_full: 1}


def run_with_failure(arguments, write_index, inject_failure):
    write_counter = itertools.count()

    def wrap_write(function):
        def wrapper(*args):
            if next(write_counter) == write_index:
                inject_failure()
            return function(*args)

        return wrapper

    os.replace, write.save_output_metadata = (
        wrap_write(os.replace),
        wrap_write(write.save_output_metadata),
    )
    return run_cli(*arguments)[0]


def assert_results_are_readable():
    status = roofcl.status()
    if status.tile:
        assert roofcl.open_chips()[status.tile.chips - 1].any()
    if status.pretrain:
        read_info(status.pretrain.encoder)
    if status.finetune:
        read_info(status.finetune.model)
    for output in status.outputs:
        with closing(sqlite3.connect(output)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert (
            sum(results.count_statuses_and_classes(output, "buildings")[0].values())
            == status.tile.buildings
        )


def run_in_fork(function, *arguments):
    if (child_pid := os.fork()) == 0:
        try:
            os._exit(function(*arguments) or 0)
        except BaseException:
            traceback.print_exc()
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])


def main(command_lines):
    torch.set_num_threads(1)
    loop.CHECKPOINT_SECONDS = 0
    downloads.fetch_public_weights = lambda backbone: None
    for name in ("run", "compare", "export", "demo"):
        getattr(roofcl, name)
    failures = itertools.cycle(EXIT_CODES)
    for command_line in command_lines:
        for write_index in itertools.count():
            inject_failure = next(failures)
            exit_code = run_in_fork(
                run_with_failure, command_line.split(), write_index, inject_failure
            )
            assert run_in_fork(assert_results_are_readable) == 0, (command_line, write_index)
            if exit_code == 0:
                print(command_line.split()[0], write_index)
                break
            assert exit_code == EXIT_CODES[inject_failure], (command_line, write_index, exit_code)


if __name__ == "__main__":
    main(sys.argv[1:])
