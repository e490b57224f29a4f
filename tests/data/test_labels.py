import geopandas
import numpy as np
import pytest

import roofcl
from roofcl.data.labels import read_labels
from roofcl.errors import translate_errors
from roofcl.options import LabelOptions
from roofcl.steps.sync import load_synced_chips
from roofcl.workspace.workspace import Workspace
from tests.factories import capture_messages, connect_geopackage, run_sql


def write_labels(values):
    frame = geopandas.read_file("town.gpkg")
    frame.assign(kind=(values * 64)[:64]).to_file("town.gpkg", layer="buildings")


@translate_errors()
def load_labels(**options):
    label_options = LabelOptions.parse({"labels": "kind", **options})
    return read_labels(load_synced_chips(Workspace(), label_options), label_options)


@pytest.mark.parametrize(
    ("values", "options", "counts"),
    [
        (
            ["Flat", " flat ", "flat\xa0", "GABLED", "gabled", "gabled", "", None],
            {},
            {"flat": 24, "gabled": 24},
        ),
        (
            ["CGI", "CGI", "cgi", "tile", "NULL", "unclear", "  ", "tile"],
            {},
            {"CGI": 24, "tile": 16},
        ),
        (["a", "None", "NA", "<NA>", "-", "?", "b", "--"], {}, {"a": 8, "b": 8}),
        (
            ["none", "few", "many", "?"],
            {"classes": "none=bare"},
            {"bare": 16, "few": 16, "many": 16},
        ),
        (
            ["half-hipped", "half_hipped", "Half hipped", "half-hipped", "-1", "1", "1", "1"],
            {},
            {"-1": 8, "1": 24, "half-hipped": 32},
        ),
        (["3100", "3100.0", " 3100", "1000"], {}, {"1000": 16, "3100": 48}),
        ([3100.0, 1000.0, np.nan, 9999.0], {"codes": "adv"}, {"flat": 16, "gabled": 16}),
        ([1030, 1000, 1070, 1120], {"codes": "sig3d"}, {"flat": 16, "gabled": 16, "pyramidal": 32}),
        (["a", "B", "c", "d"], {"classes": "a=x, b=x,c="}, {"d": 16, "x": 32}),
        (
            [3100, 3200, 1000, 1000],
            {"codes": "adv", "classes": {"hipped": "gabled"}},
            {"flat": 32, "gabled": 32},
        ),
    ],
)
def test_edited_labels_are_normalised_without_retiling(tiled, values, options, counts):
    write_labels(values)
    assert load_labels(**options).count_by_class() == counts


def test_typo_and_rare_class_are_reported(tiled):
    write_labels(["concerte"] + ["concrete", "metal"] * 32)
    with capture_messages() as messages:
        assert load_labels().too_rare == {"concerte": 1}
    assert '--classes "concerte=concrete"' in messages[0]


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (list(range(64)), {}, "ids or measurements"),
        (list(np.arange(12) * 1.1 + 3.05), {}, "ids or measurements"),
        (["flat", None], {}, r"flat \(32\).*two classes"),
        ([None], {}, "no label"),
        ([1030, 1000], {"codes": "adv"}, "1030.*other list"),
        (["a", "b"], {"classes": "c=a"}, 'names "c".*a, b'),
        (["a", "b"], {"labels": "knid"}, 'no column "knid".*building, roof_type'),
    ],
)
def test_invalid_label_column_is_rejected(tiled, values, options, cause):
    write_labels(values)
    with pytest.raises(roofcl.RoofclError, match=cause):
        load_labels(**options)


def test_labels_match_renumbered_but_not_moved_buildings(tiled):
    before = load_labels(labels="truth").targets
    frame = geopandas.read_file("town.gpkg")
    frame.loc[0, "geometry"] = frame.translate(3, 0)[0]
    frame.iloc[::-1].to_crs(4326).to_file("town.gpkg", layer="buildings", index=False)
    with capture_messages() as messages:
        after = load_labels(labels="truth").targets
    assert after.tolist() == [-1, *before[1:]]
    assert "1 chip(s) match no building" in messages[0]


def test_edits_in_write_ahead_log_are_read(tiled):
    run_sql("town.gpkg", "PRAGMA journal_mode = WAL")
    connection = connect_geopackage("town.gpkg")
    connection.execute("UPDATE buildings SET truth = 'dome' WHERE building < 4")
    assert load_labels(labels="truth").count_by_class()["dome"] == 3
    connection.close()
