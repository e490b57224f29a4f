"""Collect a workspace's results, and render them as one HTML page."""

import base64
import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from jinja2 import Environment, PackageLoader

from footprints.colours import assign_colours
from footprints.columns import DEFAULT_TASK
from footprints.errors import FootprintsError
from footprints.labels import make_class_key
from footprints.metadata import read_geopackage_info
from footprints.results import count_statuses_and_classes
from roofcl import __version__
from roofcl.audit.class_fractions import estimate_class_fractions
from roofcl.data.chips import Chips
from roofcl.data.inputs import ImageryId
from roofcl.inference.classifier import predict_classes
from roofcl.models.model_file import read_model_info
from roofcl.reports import charts, galleries
from roofcl.reports.caveats import generate_caveats
from roofcl.reports.class_map import plot_class_map
from roofcl.reports.overview import Overview
from roofcl.reports.planes import build_planes_section
from roofcl.results import ComparisonRow
from roofcl.shapes import SHAPE_COLOURS
from roofcl.workspace import files
from roofcl.workspace.workspace import SAMPLE_FILE, SUMMARY_FILE

REPORT_MARKER = "roofcl report"
_LIBRARIES = ("torch", "timm", "lightning", "onnxruntime", "rasterio", "pyogrio", "numpy")
_MIN_TSNE_SAMPLES = 12


def render_page(overview: Overview) -> str:
    chips, state = Chips(overview.workspace), overview.state
    # File names only: reports are shared, and paths and URLs may be sensitive.
    page: dict[str, Any] = {
        "imagery": chips.imagery.name,
        "footprints": chips.inputs.footprints.name,
        "tile": overview.load_tile_result(),
        "out_of_date": [*overview.describe_stale_chips(), *overview.describe_stale_models()],
        "sample": galleries.render_sample(chips),
        "shift": chips.summary["result"],
        "settings": {"Chips": asdict(chips.spec)},
        "colours": {},
        **_summarise_latest_output(overview),
    }
    if pretrained := overview.load_pretrain_result():
        page["pretrain"] = pretrained
        page["views"] = galleries.render_augmented_views(chips)
        metric_history = [
            json.loads(entry) for entry in pretrained.metrics.read_text().splitlines()
        ]
        if pretrained.probe is None:
            metric_history = [
                {k: v for k, v in entry.items() if k != "probe"} for entry in metric_history
            ]
        page["curves"] = charts.plot_training_curves(metric_history)
        page["settings"]["Pretraining"] = _read_settings(pretrained.encoder.parent)
    if model := overview.load_finetune_result():
        page["model"] = model
        page["colours"] = assign_colours(model.classes, page["colours"], SHAPE_COLOURS)
        page["audit"] = model.audit
        page["caveats"] = list(generate_caveats(model))
        has_labels = state.tasks[overview.task].labelling.get("labels")
        if has_labels and model.evaluation and page.get("classes"):
            page["shares"] = estimate_class_fractions(model.evaluation, page["classes"])
        page["calibration"] = model.evaluation and charts.plot_calibration(model.evaluation)
        page["settings"]["Fine-tuning"] = _read_settings(model.model.parent)
        page["planes"] = build_planes_section(model.model, chips)
        page |= _build_sample_sections(model.model, chips, page["colours"])
    if state.comparison and overview.is_from_current_chips(state.comparison):
        saved = overview.read_summary(state.comparison)
        if saved.get("task", DEFAULT_TASK) == overview.task:
            page["comparison"] = [ComparisonRow(**row) for row in saved["rows"]]
            page["comparison_plot"] = charts.plot_comparison(page["comparison"])
    page["settings"]["Versions"] = _get_versions()

    environment = Environment(
        loader=PackageLoader("roofcl.reports"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "inline": _encode_data_url,
        "key": make_class_key,
        "count": "{:,}".format,
    }
    environment.filters["used_columns"] = _find_used_classes
    return environment.get_template("report.html").render(mark=REPORT_MARKER, **page)


def _summarise_latest_output(overview: Overview) -> dict[str, Any]:
    """Return template variables for the latest output of this scene that has the task's results."""
    workspace, footprints = overview.workspace, overview.inputs.footprints
    for output in reversed(overview.state.outputs):
        if output.footprints and not workspace.is_same_path(output.footprints, footprints):
            continue
        path = workspace.resolve_path(output.place)
        with suppress(FootprintsError):
            record = read_geopackage_info(path).metadata
            if (
                record
                and overview.task in record.tasks
                and overview.imagery.is_same(ImageryId(**record.imagery))
            ):
                statuses, classes = count_statuses_and_classes(path, record.layer, overview.task)
                colours = assign_colours([], record.tasks[overview.task].colours, {})
                return {
                    "output": path.name,
                    "statuses": statuses,
                    "classes": classes,
                    "colours": colours,
                    "map": classes and plot_class_map(path, record.layer, overview.task, colours),
                }
    return {}


def _build_sample_sections(model: Path, chips: Chips, colours: Mapping[str, str]) -> dict[str, Any]:
    path, info = model.with_name(SAMPLE_FILE), read_model_info(model)
    try:
        with np.load(path) as file:
            sample = dict(file)
    except (OSError, ValueError, BadZipFile):
        raise files.make_corrupt_file_error(path) from None
    if sample["chips"] != chips.content_digest:  # the model was trained on different chips
        return {}
    rows, targets, probabilities = sample["rows"], sample["targets"], sample["probabilities"]
    classes, predicted = info.classes, predict_classes(info, probabilities)
    sections = {
        "sampled": len(rows),
        "gallery": {
            name: galleries.render_class_strips(
                chips, rows, targets, predicted, probabilities[:, class_index], class_index
            )
            for class_index, name in enumerate(classes)
        },
    }
    is_trained = (targets >= 0).any()
    if is_trained and len(rows) >= _MIN_TSNE_SAMPLES and np.ptp(sample["features"], axis=0).any():
        class_indices = np.where(targets >= 0, targets, predicted)
        marker_colours = [
            colours[make_class_key(classes[class_index])] for class_index in class_indices
        ]
        sections["embedding"] = charts.plot_embedding(
            sample["features"].astype(np.float32), marker_colours, targets >= 0
        )
    return sections


def _read_settings(directory: Path) -> dict[str, object]:
    settings = files.read_json(directory / SUMMARY_FILE)["settings"]
    return dict(_flatten_settings(settings | {"versions": None}))


def _flatten_settings(value: Any, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten_settings(inner, f"{name} {key}".strip())
    elif value is not None:
        yield name.replace("_", " "), value


def _get_versions() -> dict[str, str]:
    installed = {name: entry.version for name in _LIBRARIES for entry in distributions(name=name)}
    return {"roofcl": __version__, "Python": platform.python_version(), **installed}


def _find_used_classes(confusion: list[list[int]]) -> list[int]:
    """Return the indices of the classes that occur in `confusion` as a label or a prediction."""
    return np.flatnonzero(np.any(confusion, axis=0) | np.any(confusion, axis=1)).tolist()


def _encode_data_url(image: bytes) -> str:
    image_format = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{image_format};base64,{base64.b64encode(image).decode()}"
