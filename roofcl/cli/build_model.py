"""Rebuild the weights that ship in the package. The same command resumes an interrupted build."""

import argparse
from pathlib import Path

from roofcl import progress
from roofcl.cli.display import ConsoleReporter
from roofcl.models.devices import select_device
from roofcl.models.shipped import SHIPPED_WEIGHTS
from roofcl.train.default_model.build import save_default_network, train_default_network
from roofcl.train.default_model.recipe import Recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default="build/model", help="for checkpoints")
    parser.add_argument("--output", type=Path, default=SHIPPED_WEIGHTS)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    with progress.use_reporter(ConsoleReporter()):
        device = select_device(arguments.device)
        network = train_default_network(Recipe(), arguments.directory, device)
        save_default_network(network, arguments.output)


if __name__ == "__main__":
    main()
