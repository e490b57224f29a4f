import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from itertools import groupby

import numpy as np

from roofcl import progress
from roofcl.comparison.cost import estimate_minutes
from roofcl.comparison.trials import Split, Trial
from roofcl.comparison.variants import BASELINE, DEFAULT_VARIANTS, parse_variant
from roofcl.data.labels import read_labels
from roofcl.errors import translate_errors
from roofcl.options import (
    Augment,
    Codes,
    CompareOptions,
    FilePath,
    IntegerList,
    LabelSource,
    Renames,
    Workdir,
)
from roofcl.reports import charts
from roofcl.results import CompareResult, ComparisonRow
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.steps.sync import load_synced_chips
from roofcl.workspace import files
from roofcl.workspace.workspace import SUMMARY_FILE, Workspace


@translate_errors()
def compare(
    *,
    variant: str | Sequence[str] = (),
    workdir: Workdir = None,
    task: str = CompareOptions.task,
    labels: str | None = None,
    labels_from: LabelSource | None = None,
    id: str | None = None,
    encoding: str | None = None,
    classes: Renames | None = None,
    codes: Codes | None = None,
    device: str = CompareOptions.device,
    backbone: str | None = None,
    weights: FilePath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = CompareOptions.seed,
    augment: Augment | None = None,
    shares: IntegerList = CompareOptions.shares,
    seeds: int = CompareOptions.seeds,
    dry_run: bool = CompareOptions.dry_run,
) -> CompareResult:
    """Score training variants against the supervised baseline, by percentage of the labels used.

    Each encoder is pretrained once, and completed runs are reused. The options are those of
    `roofcl compare`.
    """
    options = CompareOptions.from_arguments(save_geometry_arguments(locals()))
    workspace = Workspace(workdir)
    variant_specs = [variant] if isinstance(variant, str) else variant or DEFAULT_VARIANTS
    variants = [parse_variant(text, options) for text in dict.fromkeys([BASELINE, *variant_specs])]
    chips = load_synced_chips(workspace, options)
    split = Split(chips, read_labels(chips, options))
    trials = [
        Trial(split, parsed_variant, pretraining, label_percent, options.seed + seed_offset)
        for parsed_variant in variants
        for pretraining in [split.plan_pretraining(parsed_variant)]
        for label_percent in sorted(set(options.shares))
        for seed_offset in range(options.seeds)
    ]
    minutes = estimate_minutes(trials)
    progress.log_message(
        f"{len(trials)} fine-tuning runs of {len(variants)} variants, each scored on the same "
        f"{len(split.validation_rows):,} labels. Estimated time left: {minutes:.0f} minutes."
    )
    if options.dry_run:
        return CompareResult([], minutes, None, None)

    with workspace.lock_step("compare"):
        rows = [
            _run_trials(list(group))
            for _, group in groupby(trials, lambda t: (t.variant.name, t.label_percentage))
        ]
        output_directory = (
            workspace.root
            / "comparisons"
            / files.compute_digest([trial.result_path.name for trial in trials])
        )
        table_path, plot_path = (
            output_directory / "comparison.csv",
            output_directory / "comparison.png",
        )
        text = io.StringIO()
        csv.writer(text).writerows(
            [[row_field.name for row_field in fields(ComparisonRow)], *map(astuple, rows)]
        )
        files.write_bytes(table_path, text.getvalue().encode())
        files.write_bytes(plot_path, charts.plot_comparison(rows))
        files.write_json(
            output_directory / SUMMARY_FILE,
            {
                "rows": [asdict(row) for row in rows],
                "task": options.task,
                "settings": {"chips": chips.content_digest},
            },
        )
        workspace.update(comparison=workspace.get_relative_path(output_directory))
    return CompareResult(rows, minutes, table_path, plot_path)


def _run_trials(trials: list[Trial]) -> ComparisonRow:
    """Run `trials`, which have one variant and label percentage, and aggregate their scores."""
    first_trial = trials[0]
    if first_trial.pretraining and not first_trial.pretraining.is_finished:
        with first_trial.split.chips.workspace.lock_step("pretrain"):
            first_trial.pretraining.run()
    trial_scores = [trial.run() for trial in trials]
    statistics = [
        round(float(statistic([scores[name] for scores in trial_scores])), 4)
        for name in ("accuracy", "macro_f1")
        for statistic in (np.mean, np.std)
    ]
    return ComparisonRow(
        first_trial.variant.name,
        first_trial.label_percentage,
        int(trial_scores[0]["labels"]),
        len(trials),
        *statistics,
    )
