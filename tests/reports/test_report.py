import os
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pytest

import roofcl
from roofcl.reports.class_map import plot_class_map
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, read_column, run_sql

INJECTION_CLASS_NAME = "<script>document.title='run'</script>$x^$"


def find_section_ids(page):
    return re.findall(r'<h2 id="(\w+)"', page)


def test_report_omits_sections_without_results(tiled):
    assert find_section_ids(roofcl.report().read_text()) == ["buildings", "chips", "settings"]


def test_galleries_use_same_decision_rule_as_output(tiled, monkeypatch):
    def predict_last_class(info, probabilities):
        return np.full(len(probabilities), len(info.classes) - 1)

    classes = roofcl.finetune(labels="truth", **FAST_TRAINING_OPTIONS).classes
    for module in ("roofcl.reports.page", "roofcl.output.columns"):
        monkeypatch.setattr(f"{module}.predict_classes", predict_last_class)
    assert roofcl.predict().classes[classes[-1]] == 64
    gallery_classes = re.findall(
        r'min-width: 6em">.*?</span>(.*?)</td>\s*<td><img', roofcl.report().read_text()
    )
    assert gallery_classes == classes[-1:]


def test_galleries_have_no_duplicate_roofs_or_empty_rows(tiled):
    run_sql("town.gpkg", "DELETE FROM buildings WHERE building > 12")
    roofcl.run("town.tif", "town.gpkg", size=SIZE, weights="none", epochs=1)
    page = roofcl.report().read_text()
    fids = ", ".join(re.findall(r"<small>fid ([\d, ]+)", page)).split(", ")
    assert len(fids) == len(set(fids)) >= 8
    assert page.count("min-width: 6em") == len(set(read_column("roof_class").values()))
    assert "Likely mislabelled" not in page and '<td class="n">0</td>' not in page


def test_map_is_north_up_and_coloured_by_class(predicted):
    frame = geopandas.read_file("town.gpkg")
    for building in frame.building[frame.centroid.y > frame.centroid.y.median()]:
        run_sql(
            "roofs.gpkg", "UPDATE buildings SET roof_class = 'north' WHERE building = ?", building
        )
    content = plot_class_map(Path("roofs.gpkg"), "buildings", "roof", {"north": "#ff0000"})
    image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    red, grey = (np.argwhere((image == rgb).all(axis=2)) for rgb in ((255, 0, 0), (196, 202, 209)))
    assert red[:, 0].mean() < grey[:, 0].mean() - len(image) / 4


def test_full_report_renders_in_chromium(tiled, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    run_sql(
        "town.gpkg", "UPDATE buildings SET truth = ? WHERE truth = 'flat'", INJECTION_CLASS_NAME
    )
    roofcl.pretrain(weights="none", epochs=2, labels="truth")
    roofcl.finetune(labels="truth", **FAST_TRAINING_OPTIONS | {"weights": None})
    roofcl.predict()
    page = roofcl.report()
    assert str(tmp_path) not in page.read_text()

    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    flags += ["--window-size=1200,3000", "--screenshot=page.png", "--dump-dom"]
    dom = subprocess.run(
        [browser, *flags, page.as_uri()],
        capture_output=True, text=True, check=True, timeout=120,
    ).stdout  # fmt: skip
    assert find_section_ids(dom) == [
        "buildings",
        "accuracy",
        "roofs",
        "features",
        "chips",
        "pretraining",
        "settings",
    ]
    assert 'id="map"' in dom and 'id="shares"' in dom
    assert "<script" not in dom and "&lt;script&gt;" in dom
    assert all(
        source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', dom)
    )
    assert (cv2.imread("page.png").min(axis=2) < 200).mean() > 0.05  # the images were rendered
