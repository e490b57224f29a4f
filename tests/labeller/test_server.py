"""Access control of the labelling server, and persistence of annotations."""

import os
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import requests

import roofcl
from tests.cli_runner import run_cli, wait_until
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    SIZE,
    read_checks,
    read_column,
    read_training_checks,
    run_sql,
    set_check,
)
from tests.factories import connect_geopackage as open_database
from tests.labeller.conftest import Client


def test_requests_with_wrong_token_host_or_origin_are_forbidden(mapped, connect):
    client = connect()
    url, url_parts = client.page.address, urlsplit(client.page.address)
    assert url_parts.hostname == client.page._server.socket.getsockname()[0] == "127.0.0.1"
    assert "default-src 'self'" in requests.get(url).headers["Content-Security-Policy"]
    change = {
        "id": next(iter(client.get_roofs().values()))["id"],
        "text": "unclear",
        "expected": None,
    }
    root = f"http://{url_parts.netloc}/"
    forbidden_requests = [(root, {}), (f"{root}{url_parts.path[1:-2]}/", {}), (f"{root}é/", {})]
    forbidden_requests += [
        (url, headers)
        for headers in (
            {"Host": f"example.org:{url_parts.port}"},
            {"Origin": "http://example.org"},
            {"Origin": f"http://127.0.0.1:{url_parts.port + 1}"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
        )
    ]
    for base, headers in forbidden_requests:
        responses = [requests.get(base + name, headers=headers) for name in ("", "main.js")]
        responses += [
            requests.post(f"{base}api/decide", json={"changes": [change]}, headers=headers)
        ]
        assert {response.status_code for response in responses} == {403}, (base, headers)
    assert client.get_state()["checked"] == 0
    assert requests.get(f"{url}..%2Fapp.py").status_code == 404


def test_invalid_requests_return_error_and_change_nothing(mapped, connect):
    client = connect()
    roof = next(iter(client.get_roofs().values()))
    for action, content, expected_message in [
        (
            "decide",
            {"changes": [{"id": roof["id"], "text": "x", "expected": None}]},
            "Unknown class",
        ),
        ("decide", {"changes": [{"id": "other:1", "text": "", "expected": None}]}, "have changed"),
        ("decide", {"changes": [7]}, "Bad Request"),
        ("state", {"ids": ["x"]}, "Invalid roof id"),
        ("page", {"view": {"kind": "x"}, "size": 1, "passed": []}, "Bad Request"),
        ("add-classes", {"names": ["Unclear"]}, "Invalid class name"),
        ("add-classes", {"names": ["x" * 200]}, "at most"),
        ("rename-class", {"old": "gabled", "new": " - "}, "Invalid class name"),
        ("rename-class", {"old": "", "new": "x"}, "Unknown class"),
    ]:
        response = client.post(action, **content)
        assert not response.ok and expected_message in response.json()["error"]
    assert client.get_state()["checked"] == 0


def test_invalid_cli_options_exit_with_error_message(mapped):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for arguments, expected_message in [
            (["--port", listener.getsockname()[1]], "is in use"),
            (["--port", 70_000], "must be below"),
            (["--workdir", "empty"], "roofcl tile"),
            (["--labels", "nope"], 'no column "nope"'),
        ]:
            code, _, errors = run_cli("label", "--no-browser", *arguments)
            assert code == 1 and expected_message in errors.splitlines()[-1]


def test_browser_url_is_single_use_and_omits_token(mapped, monkeypatch):
    opened_urls = []
    monkeypatch.setattr("webbrowser.open", opened_urls.append)
    with roofcl.label() as page:
        (url,) = opened_urls
        assert urlsplit(page.address).path not in url
        assert requests.get(f"{url}main.js").status_code == 404
        response = requests.get(url)
        assert response.ok and response.url == page.address
        assert requests.get(url).status_code == 403


def test_latest_check_is_written_while_output_is_open_in_qgis(mapped, connect):
    qgis = open_database("roofs.gpkg")
    qgis.execute("PRAGMA journal_mode = WAL")
    client = connect()
    roofs, predicted = client.get_roofs(), read_column("roof_class")
    set_check("dome", 20, 21, 22)
    assert client.set_checks("gabled", roofs[20], expected="") == []
    client.set_checks("gabled", roofs[21], roofs[23], roofs[24])
    client.set_checks("", roofs[22])
    client.set_checks("unclear", roofs[25])
    expected = {20: "dome", 21: "gabled", 23: "gabled", 24: "gabled", 25: "unclear"}
    wait_until(lambda: read_checks() == expected, 30)
    final, source = read_column("roof_final"), read_column("roof_source")
    assert [final[key] for key in (21, 22, 25)] == ["gabled", predicted[22], None]
    assert [source[key] for key in (21, 22, 25)] == ["check", "model", "check"]

    set_check(None, 23)
    set_check("dome", 24)
    del expected[23]
    expected[24] = "dome"
    assert {fid: roof["check"] for fid, roof in client.get_roofs("checked").items()} == expected
    client.page.close()
    qgis.close()
    roofcl.predict()
    assert read_checks() == expected and run_sql("roofs.gpkg", "PRAGMA integrity_check") == [
        ("ok",)
    ]


def test_only_latest_output_is_written(mapped, connect):
    roofcl.predict(output="later.gpkg")
    before, client = Path("roofs.gpkg").read_bytes(), connect()
    client.set_checks("gabled", client.get_roofs()[30])
    client.page.close()
    assert read_checks("later.gpkg") == {30: "gabled"} and Path("roofs.gpkg").read_bytes() == before


def test_corrupt_output_does_not_block_labelling(mapped, connect):
    client = connect()
    os.truncate("roofs.gpkg", 5000)
    client.set_checks("gabled", client.get_roofs()[30])
    assert client.page.close().checks == 1
    assert read_training_checks(labels="roof_type") == {30: "gabled"}


def test_class_rename_applies_to_labels_checks_and_later_training(mapped, connect):
    client = connect()
    client.set_checks("gabled", client.get_roofs()[30])
    client.call_api("rename-class", old="gabled", new="saddle")
    client.call_api("rename-class", old="saddle", new="pitched")
    assert "renamed" in client.post("add-classes", names=["Gabled"]).json()["error"]
    names = {roof["suggestion"] for roof in client.get_roofs().values()}
    assert "pitched" in names and not names & {"gabled", "saddle"}
    client.page.close()
    label_count = sum(shape == "gabled" for fid, shape in mapped.items() if fid <= 16)
    for _ in range(2):
        trained = roofcl.finetune(**FAST_TRAINING_OPTIONS)
        assert trained.labels["pitched"] == label_count + 1 and "gabled" not in trained.classes
    roofcl.predict()
    assert "gabled" not in read_column("roof_final").values()
    rerun = roofcl.run(
        "town.tif", "town.gpkg", size=SIZE, labels="roof_type", **FAST_TRAINING_OPTIONS
    )
    assert rerun.finetune.labels == trained.labels


def test_custom_class_named_like_shape_adds_no_shape_classes(tiled, connect):
    client = connect(weights="none")
    client.call_api("add-classes", names=["flat", "pitched"])
    roofs = list(client.get_roofs().values())
    client.set_checks("flat", *roofs[:3])
    client.set_checks("pitched", *roofs[3:6])
    assert roofcl.finetune(weights="none", epochs=1).labels == {"flat": 3, "pitched": 3}


def test_initial_suggestions_match_predictions(tiled, connect):
    roofcl.finetune(shapes="flat,gabled,hipped", weights="none", epochs=3)
    roofcl.predict()
    suggested = {fid: roof["suggestion"] for fid, roof in connect().get_roofs().items()}
    assert suggested == read_column("roof_class")


def test_suggestions_update_after_annotations(mapped, connect):
    client = connect()
    roofs = client.get_roofs()
    client.call_api("add-classes", names=["dome"])
    client.set_checks("dome", *list(client.get_roofs("like", roofs[30]["id"]).values())[1:13])
    assert client.get_roofs()[30]["suggestion"] == "dome" and 30 in client.get_roofs(
        "class", "dome"
    )


def test_embeddings_are_cached_and_need_no_imagery(mapped, connect, monkeypatch):
    first_client = connect()
    order = list(first_client.get_roofs(size=10))
    first_client.page.close()
    os.remove("town.tif")
    monkeypatch.delattr("roofcl.labeller.learning.encoders.load_classifier")
    second_client = connect()
    assert list(roofs := second_client.get_roofs(size=10)) == order
    assert second_client.call_api("pictures", ids=[roofs[order[0]]["id"]], large=True) == {}


def test_synthetic_weights_are_used_if_cached_but_never_built(
    tiled, tiny_pretrained_weights, connect
):
    def list_embedding_caches():
        connect().page.close()
        return set(Path("roofcl-work/labelling/roof/embeddings").iterdir())

    public = list_embedding_caches()
    assert not list(Path("cache").glob("roofnet-*"))
    os.remove(roofcl.fetch())  # the cached copy remains
    assert list_embedding_caches().isdisjoint(public)


def test_roof_id_from_other_footprints_is_rejected(mapped, connect):
    client = connect()
    roof = client.get_roofs()[30]
    shutil.copy("town.gpkg", "other.gpkg")
    run_sql("other.gpkg", "DELETE FROM buildings WHERE fid = 1")
    roofcl.tile("town.tif", "other.gpkg", size=SIZE)
    change = {"id": roof["id"], "text": "gabled", "expected": None}
    assert "Reload this page" in client.post("decide", changes=[change]).json()["error"]


def test_check_saved_during_training_marks_model_stale(mapped, connect, monkeypatch):
    client = connect()
    monkeypatch.setattr(
        "roofcl.train.finetune.save_sample_predictions",
        lambda *_: client.set_checks("gabled", client.get_roofs()[30]),
    )
    roofcl.finetune(**FAST_TRAINING_OPTIONS)
    assert any("was not trained on" in line for line in roofcl.status().out_of_date)


def test_table_labels_are_shown_trained_on_and_restored_after_clearing_check(mapped, connect):
    rows = [f"{fid},{mapped[fid]}" for fid in range(30, 60)]
    Path("survey.csv").write_text("\n".join(["fid,shape", *rows]))
    with roofcl.label(
        browser=False, labels="shape", labels_from="survey.csv", id="fid", epochs=1
    ) as page:
        client = Client(page)
        assert client.get_state()["labelled"] == 30
        client.call_api("train")
        wait_until(lambda: client.get_state()["training"]["state"] != "running")
        assert client.get_state()["training"]["state"] == "finished"
    assert read_column("roof_source", key="fid")[30] == "label"

    for text, source in ("unclear", "check"), ("", "label"):
        client = connect()
        client.set_checks(text, {"id": f"{roofcl.open_chips().geometry_digest}:30"})
        client.page.close()
        assert read_column("roof_source", key="fid")[30] == source
