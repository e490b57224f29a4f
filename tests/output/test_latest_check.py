"""Stateful test: after any operations on outputs, the latest check is written and trained on."""

import os
import shutil
import tempfile
from pathlib import Path

import geopandas
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import roofcl
from tests.factories import (
    SIZE,
    read_column,
    read_training_checks,
    replace_town_footprints,
    run_sql,
    set_check,
)

BUILDINGS = st.integers(1, 3)
OUTPUT_INDICES = st.integers(0, 11)


class OutputStateMachine(RuleBasedStateMachine):
    """Simulates a user. `latest_checks` is the oracle: the last value entered in any output."""

    def __init__(self, town, model, scratch):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir=scratch))
        os.mkdir("job")
        os.chdir("job")
        shutil.copy(town.imagery, "town.tif")
        geopandas.read_file(town.footprints).iloc[:6].to_file("town.gpkg", layer="buildings")
        roofcl.tile("town.tif", "town.gpkg", size=SIZE)
        self.model, self.latest_checks, self.outputs, self.name_count = model, {}, [], 0
        self.unsynced_buildings = set()  # buildings edited since the last command
        self.add_output()

    def generate_file_name(self):
        self.name_count += 1
        return f"{self.name_count}.gpkg"

    def get_output(self, index):
        return self.outputs[index % len(self.outputs)]

    def predict(self, output):
        roofcl.predict(model=self.model, output=output)
        self.unsynced_buildings.clear()
        sources, finals = read_column("roof_source", output), read_column("roof_final", output)
        written_checks = {key: finals[key] for key, source in sources.items() if source == "check"}
        assert written_checks == self.get_expected_checks()

    def get_expected_checks(self):
        return {
            key: None if text == "unclear" else text
            for key, text in self.latest_checks.items()
            if text
        }

    @rule(
        pick=OUTPUT_INDICES,
        building=BUILDINGS,
        text=st.sampled_from(["flat", "dome", "unclear", None]),
    )
    @precondition(lambda self: self.outputs)
    def edit_check(self, pick, building, text):
        output = self.get_output(pick)
        # A file has only its current values and modification time. So a building is edited at most
        # once between commands, and entering a file's current value does not count as an edit.
        if building in self.unsynced_buildings:
            self.train()
        if read_column("roof_checked", output)[building] != text:
            set_check(text, building, path=output)
            self.latest_checks[building] = text
            self.unsynced_buildings.add(building)

    @rule(pick=OUTPUT_INDICES)
    @precondition(lambda self: self.outputs)
    def edit_other_column(self, pick):
        run_sql(self.get_output(pick), "UPDATE buildings SET truth = hex(randomblob(4))")

    @rule()
    def add_output(self):
        self.outputs.append(self.generate_file_name())
        self.predict(self.outputs[-1])

    @rule(pick=OUTPUT_INDICES)
    @precondition(lambda self: self.outputs)
    def rerun(self, pick):
        self.predict(self.get_output(pick))

    @rule()
    def train(self):
        assert read_training_checks() == self.get_expected_checks()
        self.unsynced_buildings.clear()

    @rule(pick=OUTPUT_INDICES)
    @precondition(lambda self: self.outputs)
    def move_output(self, pick):
        old, new = self.get_output(pick), self.generate_file_name()
        os.rename(old, new)
        self.outputs[self.outputs.index(old)] = new
        self.predict(new)

    @rule(pick=OUTPUT_INDICES)
    @precondition(lambda self: self.outputs)
    def delete_output(self, pick):
        self.train()
        os.remove(output := self.get_output(pick))
        self.outputs.remove(output)

    @rule(pick=OUTPUT_INDICES)
    @precondition(lambda self: self.outputs)
    def copy_output(self, pick):
        self.train()
        self.outputs.append(shutil.copy(self.get_output(pick), self.generate_file_name()))
        self.predict(self.outputs[-1])

    @rule()
    def move_job_directory(self):
        os.chdir(Path.cwd().rename(Path.cwd().with_name(self.generate_file_name()[:-5])))

    @rule(crs=st.sampled_from([4326, 25832]), retile=st.booleans())
    def reexport_footprints(self, crs, retile):
        replace_town_footprints(geopandas.read_file("town.gpkg").iloc[::-1].to_crs(crs))
        if retile:
            roofcl.tile("town.tif", "town.gpkg", size=SIZE)

    def teardown(self):
        self.train()
        for output in self.outputs:
            self.predict(output)


def test_latest_check_is_written_and_trained_on(town, model, tmp_path):
    run_state_machine_as_test(
        lambda: OutputStateMachine(town, model, tmp_path),
        settings=settings(max_examples=5, stateful_step_count=20),
    )
