"""End-to-end tests of the labelling page in Chromium."""

import subprocess

import roofcl
from benchmarks.browser import LARGE_SCREEN, count_actions
from tests.cli_runner import ROOFCL, wait_until
from tests.factories import read_checks, read_column, read_training_checks, run_sql, set_check

INJECTION_CLASS_NAME = "<img src=x onerror=alert(1)>'\"; DROP --/../屋根"


def test_keyboard_workflow_from_no_labels_to_output(tiled, serve, open_tab):
    shapes = read_column("truth", "town.gpkg", key="fid")
    truth = {
        fid: INJECTION_CLASS_NAME if shape == "gabled" else "tin" for fid, shape in shapes.items()
    }
    tab = open_tab(serve(task="material", weights="none", epochs=1, device="cpu").address)
    assert not tab.classes() and not any(tile.name for tile in tab.get_tiles())
    assert tab.page.is_disabled("#train")
    tab.add_class("tin")
    tab.add_class(INJECTION_CLASS_NAME)
    assert (
        tab.classes() == ["tin", INJECTION_CLASS_NAME]
        and not tab.page.locator("#classes img").count()
    )

    first = {tile.fid for tile in tab.get_tiles()}
    tab.correct_labels(truth)
    tab.press("Enter")
    second = {tile.fid for tile in tab.get_tiles()}
    assert not first & second and {tile.name for tile in tab.get_tiles()} <= {
        "tin",
        INJECTION_CLASS_NAME,
    }
    tab.press("Control+Enter")
    tab.correct_labels(truth)  # during training
    tab.press("Enter")
    tab.page.wait_for_selector("text=roofs.gpkg is up to date", timeout=300_000)

    expected = {fid: truth[fid] if fid in first | second else None for fid in truth}
    wait_until(lambda: read_column("material_checked", key="fid") == expected)
    assert set(roofcl.status().finetune.classes) == {"tin", INJECTION_CLASS_NAME}
    assert None not in read_column("material_final").values()


def test_mouse_workflow_with_undo_and_rename(mapped, serve, open_tab):
    page = serve()
    tab = open_tab(page.address)
    tiles = tab.get_tiles()
    tab.correct_labels(mapped, by_mouse=True)
    tab.click("#accept")
    assert not set(tiles) & set(tab.get_tiles())
    tab.click("#undo")
    assert [tile.fid for tile in tab.get_tiles()] == [tile.fid for tile in tiles]
    assert [t.is_checked for t in tab.get_tiles()] == [t.name != mapped[t.fid] for t in tiles]
    tab.click(".roof >> nth=0")
    tab.click("#palette [data-command=unclear]")
    tab.click("#accept")
    tab.click("[aria-label='Rename gabled']")
    tab.page.fill("#naming input", "pitched")
    tab.click("#naming .primary")
    page.close()

    expected = {tile.fid: mapped[tile.fid].replace("gabled", "pitched") for tile in tiles}
    assert read_checks() == expected | {tiles[0].fid: "unclear"}


def test_40_roofs_at_85_percent_accuracy_need_at_most_16_key_presses(mapped, serve, open_tab):
    page = serve()
    tab = open_tab(page.address)
    assert count_actions(tab, 40, right=0.85, by_mouse=False) <= 16
    assert page.close().checks >= 40


def test_detail_view_outline_toggle_and_class_view(mapped, serve, open_tab):
    tab = open_tab(serve().address, screen=LARGE_SCREEN)
    grid, last = (tab.page.locator(selector).last.bounding_box() for selector in ("#grid", ".roof"))
    assert len(tab.get_tiles()) > 30 and last["y"] + last["height"] <= grid["y"] + grid["height"]
    tab.press(".")
    assert not tab.page.locator(".roof svg").first.is_visible()

    selected = tab.get_tiles()[1]
    tab.press(".", "ArrowRight", "Space")
    tab.page.wait_for_function("() => document.querySelector('#closer img').naturalWidth == 512")
    assert f"fid {selected.fid} " in tab.page.inner_text("#closer")
    tab.press("2", "Space", "ArrowLeft", "=")
    assert tab.get_tiles()[0] == (selected.fid, "a", tab.classes()[1], True)

    tab.click("#views >> text=By class")
    for name in tab.classes():
        assert {tile.name for tile in tab.get_tiles()} <= {name}
        tab.press("]")
    tab.press("?")
    assert "Undo" in tab.page.inner_text("dialog[open]")


def test_edits_from_second_tab_and_qgis_are_shown_and_preserved(mapped, serve, open_tab):
    page = serve()
    first_tab, second_tab = open_tab(page.address), open_tab(page.address)
    first, second, *_ = first_tab.get_tiles()
    second_tab.press("0")
    set_check("dome", second.fid)
    first_tab.page.wait_for_selector(".roof.checked >> text=dome")
    assert first_tab.get_tiles()[0].name == "unclear" and "dome" in first_tab.classes()
    first_tab.press("Enter")
    page.close()
    assert (read_checks()[first.fid], read_checks()[second.fid]) == ("unclear", "dome")


def test_killed_server_keeps_checks_and_page_shows_error(mapped, open_tab):
    command = [*ROOFCL, "label", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            tab = open_tab(server.stdout.readline().split()[-1])
            tab.press("a", "b", "1")
        finally:
            server.kill()
    tab.press("c", "1")
    assert "does not answer" in tab.page.inner_text("#problem")
    assert [tile.is_checked for tile in tab.get_tiles()[:3]] == [True, True, False]
    expected = {tile.fid: tile.name for tile in tab.get_tiles()[:2]}
    assert read_training_checks(labels="roof_type") == expected


def test_audit_hides_predictions_and_requires_every_annotation(mapped, serve, open_tab):
    tab = open_tab(serve().address)
    for name in set(mapped.values()):
        tab.add_class(name)
    tab.wait_for_embeddings()
    tab.press("[", "Enter", "Enter")
    assert "Answer every roof" in tab.page.inner_text("#problem")
    while tiles := tab.get_tiles():
        assert not any(tile.name for tile in tiles)
        tab.press(*(str(tab.classes().index(mapped[tile.fid]) + 1) for tile in tiles), "Enter")
    [(accuracy,)] = run_sql(
        "roofs.gpkg", "SELECT avg(roof_class = truth) FROM buildings WHERE fid > 16"
    )
    assert tab.page.inner_text("#figures .headline") == f"{int(100 * accuracy + 0.5)}%"
