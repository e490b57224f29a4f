"""End-to-end audit tests: the page's API, `status`, the report, training and the output."""

import json

import geopandas
import numpy as np
import pytest

import roofcl
from roofcl.data.labels import read_labels
from roofcl.options import LabelOptions
from tests.cli_runner import run_cli
from tests.factories import FAST_TRAINING_OPTIONS, read_column, run_sql, set_check


def run_audit(client, truth, count):
    client.call_api("add-classes", names=sorted(set(truth.values())))
    client.call_api("draw", size=count)
    roofs = client.get_roofs("audit")
    for name in {truth[fid] for fid in roofs}:
        client.set_checks(name, *(roof for fid, roof in roofs.items() if truth[fid] == name))
    return roofs


def test_full_audit_is_exact_before_and_after_retraining(mapped, connect):
    client = connect()
    assert sorted(run_audit(client, mapped, 100)) == list(range(17, 65))
    client.page.close()
    assert not roofcl.status().out_of_date
    frame = geopandas.read_file("town.gpkg")
    for is_retrained in False, True:
        if is_retrained:
            assert roofcl.finetune(**FAST_TRAINING_OPTIONS).checks == 0
            roofcl.predict()
        audit_result = json.loads(run_cli("status", "--json")[1])["audit"]
        accuracy = run_sql(
            "roofs.gpkg", "SELECT avg(roof_class = truth) FROM buildings WHERE fid > 16"
        )
        assert audit_result["accuracy"]["value"] == pytest.approx(accuracy[0][0])
        for row in audit_result["classes"]:
            class_mask = frame.truth == row["name"]
            assert row["share"]["value"] == pytest.approx(class_mask.mean())
            area_fraction = frame.area[class_mask].sum() / frame.area.sum()
            assert row["area_share"]["value"] == pytest.approx(area_fraction, rel=1e-3)
    assert "Audit of 48 roofs" in run_cli("status")[1]
    assert f"<b>{100 * accuracy[0][0]:.1f}%</b>" in roofcl.report().read_text()


def test_sampled_roofs_are_excluded_from_suggestions_and_training(mapped, connect):
    client = connect()
    client.call_api("draw", size=20)
    client.call_api("draw", size=20)  # simulates a second tab
    sampled = client.get_roofs("audit")
    assert len(sampled) == 20 and not any(roof["suggestion"] for roof in sampled.values())
    assert not sampled.keys() & client.get_roofs().keys()
    set_check("gabled", *list(sampled)[:5])
    assert client.get_state()["audit"]["answered"] == 5

    chips = roofcl.open_chips()
    labels, rows = read_labels(chips, LabelOptions(labels="truth")), np.isin(chips.fids, [*sampled])
    assert (labels.targets[rows] == -1).all() and (labels.targets[~rows] >= 0).all()
    assert labels.checked[rows].all()  # this excludes them from pseudo-labelling


def test_check_made_before_sampling_is_ignored_by_audit(mapped, connect):
    client = connect()
    run_audit(client, mapped, 20)
    client.set_checks("gabled", *client.get_roofs().values())
    client.call_api("draw", size=10)
    assert [roof["check"] for roof in client.get_roofs("audit").values()] == [""] * 10
    assert client.get_state()["audit"]["figures"]["audited"] == 20


def test_audit_calibrates_confidence_without_changing_classes(mapped, connect):
    classes, before = read_column("roof_class"), read_column("roof_confidence")
    client = connect()
    run_audit(client, dict.fromkeys(mapped, "dome"), 40)  # so the model is always wrong
    client.page.close()
    roofcl.predict()
    assert read_column("roof_class") == classes
    assert np.mean([*read_column("roof_confidence").values()]) < np.mean([*before.values()]) - 0.05
    probability_sum = " + ".join(f'"roof_p_{name}"' for name in roofcl.status().finetune.classes)
    assert [*read_column(probability_sum).values()] == pytest.approx([1] * 64, abs=1e-5)


def test_audit_requires_model(tiled, connect):
    assert "Train one first" in connect(weights="none").post("draw", size=5).json()["error"]
