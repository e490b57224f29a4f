import csv

import numpy as np
import pytest

import roofcl
from roofcl.comparison.trials import Split
from roofcl.comparison.variants import parse_variant
from roofcl.data.labels import read_labels
from roofcl.models import downloads
from roofcl.options import CompareOptions
from roofcl.train import finetuner, pretrain
from tests.factories import capture_messages

OPTIONS = {
    "labels": "truth",
    "backbone": "test_resnet",
    "weights": "none",
    "epochs": 1,
    "shares": (25, 100),
    "seeds": 2,
}
VARIANTS = [
    "simclr sampler=labels batch-size=8",
    "simclr sampler=labels batch-size=8 finetune.freeze=true",
]


def test_compare_pretrains_once_estimates_cost_and_resumes(tiled, monkeypatch):
    monkeypatch.setattr(downloads, "fetch_public_weights", lambda name: None)
    runs = []
    for module in (pretrain, finetuner):
        monkeypatch.setattr(
            module, "train", lambda *args, train=module.train: runs.append(args[3]) or train(*args)
        )
    with capture_messages() as messages:
        assert roofcl.compare(variant=VARIANTS, dry_run=True, **OPTIONS).estimated_minutes > 0
    assert "12 fine-tuning runs" in messages[0] and not runs

    result = roofcl.compare(variant=VARIANTS, **OPTIONS)
    assert runs.count("Pretraining (simclr)") == 1 and len(runs) == 9
    assert [(row.variant, row.share) for row in result.rows] == [
        (name, percentage) for name in ["supervised", *VARIANTS] for percentage in (25, 100)
    ]
    with result.table.open(newline="") as table:
        assert [float(row["macro_f1"]) for row in csv.DictReader(table)] == [
            row.macro_f1 for row in result.rows
        ]
    assert result.plot.read_bytes().startswith(b"\x89PNG")
    rerun = roofcl.compare(variant=VARIANTS, **OPTIONS)
    assert (rerun.rows, rerun.estimated_minutes, len(runs)) == (result.rows, 0, 9)
    assert VARIANTS[1] in roofcl.report().read_text()
    assert roofcl.status().finetune is None  # trials do not become the workspace's model


def test_validation_labels_are_excluded_from_training_and_sampler(tiled):
    chips, options = roofcl.open_chips(), CompareOptions.parse(OPTIONS)
    split = Split(chips, read_labels(chips, options))
    small_sample, large_sample = split.sample_labels(10, 0), split.sample_labels(50, 0)
    assert (
        set(small_sample.rows) < set(large_sample.rows)
        and min(small_sample.count_by_class().values()) >= 1
    )
    sampled = split.plan_pretraining(parse_variant(VARIANTS[0], options)).labels
    assert (
        len(split.validation_rows)
        and not np.isin(split.validation_rows, [*large_sample.rows, *sampled.rows]).any()
    )


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("swav", "byol, simclr"),
        ("byol pretext=jigsaw", "simclr or scatsimclr, got byol"),
        ("byol quickly", "name=value"),
        ("none sampler=clusters", "uniform, labels"),
        ("byol labels=x", "cannot set"),
    ],
)
def test_invalid_variant_is_rejected_before_training(variant, cause):
    with pytest.raises(roofcl.RoofclError, match=cause):
        roofcl.compare(variant=variant, labels="truth")
