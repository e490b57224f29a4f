"""Format results as lines of text."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from pathlib import Path

from footprints.errors import format_list
from roofcl import results
from roofcl.reports.caveats import generate_caveats


@singledispatch
def format_result(result: object) -> Iterator[str]:
    assert isinstance(result, Path)
    yield f"Wrote {_shorten_path(result)}"


@format_result.register
def _(result: results.TileResult) -> Iterator[str]:
    tiled_count = sum(result.statuses.values())
    sample = f"a sample of {tiled_count:,} of " if tiled_count < result.buildings else ""
    buildings = f"{sample}{result.buildings:,} buildings"
    yield f"Chips: {result.chips:,} for {buildings}{_format_reused(result.reused)}"
    yield from _format_statuses(result)
    if result.aligned and not result.shifted:
        yield "  Shift: none, since the footprints fit the roofs"
    elif not result.aligned:
        yield "  Shift: not measured (--no-align, or too little data)"
    yield from _format_shift(result)
    yield f"  Check that the outlines fit the roofs: {_shorten_path(result.contact_sheet)}"
    yield from _format_unreadable(result.unreadable)


@format_result.register
def _(result: results.PretrainResult) -> Iterator[str]:
    yield f"Encoder: {_shorten_path(result.encoder)}{_format_reused(result.reused)}"
    probe = "" if result.probe is None else f", nearest-neighbour macro-F1 {result.probe:.3f}"
    yield (
        f"  {result.method}, {result.steps:,} steps at {result.chips_per_second:,.0f} chips/s, "
        f"loss {result.loss:.3f}{probe}"
    )


@format_result.register
def _(result: results.FinetuneResult) -> Iterator[str]:
    yield f"Model: {_shorten_path(result.model)}{_format_reused(result.reused)}"
    if any(result.labels.values()):
        checks = f" ({result.checks:,} from {result.task}_checked)" if result.checks else ""
        yield f"  Labels: {_format_counts(result.labels)}{checks}"
    else:
        yield f"  Classes: {', '.join(result.classes)}"
    if scores := result.evaluation:
        low, high = scores.macro_f1_interval
        yield (
            f"  On {scores.scored:,} labels in held-out spatial blocks: accuracy "
            f"{scores.accuracy:.3f}, macro-F1 {scores.macro_f1:.3f} "
            f"(95% CI: {low:.2f} to {high:.2f})"
        )
        rows = [
            [
                score.name,
                str(score.scored),
                *(
                    f"{x:.2f}" if score.scored else "-"
                    for x in (score.precision, score.recall, score.f1)
                ),
            ]
            for score in scores.classes
        ]
        yield from _format_table(["class", "scored", "precision", "recall", "F1"], rows, "    ")
    yield from (f"  {caveat}" for caveat in generate_caveats(result))
    if result.audit:
        yield from format_result(result.audit)


@format_result.register
def _(result: results.AuditResult) -> Iterator[str]:
    yield f"Audit of {result.audited:,} roofs: accuracy {_format_estimate(result.accuracy)}"
    rows = [
        [row.name, *map(_format_estimate, (row.precision, row.recall, row.share, row.area_share))]
        for row in result.classes
    ]
    yield from _format_table(
        ["class", "precision", "recall", "of buildings", "of area"], rows, "    "
    )
    if result.more_to_halve:
        yield f"  Another {result.more_to_halve:,} roofs would halve these 95% intervals."


@format_result.register
def _(result: results.LabelResult) -> Iterator[str]:
    saved = f"Saved {result.decisions:,} annotation(s)."
    yield f"{saved} {result.checks:,} building(s) have a check for {result.task}."


@format_result.register
def _(result: results.PredictResult) -> Iterator[str]:
    output = _shorten_path(result.output)
    yield f"Output: {output}, {result.buildings:,} buildings. Open it in QGIS."
    yield from _format_statuses(result)
    yield f"  Classes: {_format_counts(result.classes)}"
    if result.unrecognised:
        yield f"  Occluded or out of distribution, so low confidence: {result.unrecognised:,}"
    yield from _format_shift(result)
    if result.planes:
        yield f"  Planes: in the layer {result.planes}"
    if result.checks:
        yield f"  Checked by you: {result.checks:,}"
    yield from _format_unreadable(result.unreadable)


@format_result.register
def _(result: results.RunResult) -> Iterator[str]:
    """Yield only the report path: each step's result was printed when it completed."""
    yield f"Report: {_shorten_path(result.report)}"


@format_result.register
def _(result: results.StatusResult) -> Iterator[str]:
    yield f"Workspace: {result.workdir}" + ("" if result.tile else " (empty)")
    for step in filter(None, (result.tile, result.pretrain, result.finetune)):
        yield from format_result(step)
    yield from (f"Output: {_shorten_path(path)}" for path in result.outputs)
    if len(result.tasks) > 1:
        yield f"Tasks: {', '.join(result.tasks)}. Select one with --task."
    if result.out_of_date:
        yield "Out of date:"
        yield from (f"  {line}" for line in result.out_of_date)
    yield f"Next: {result.next_step}"


@format_result.register
def _(result: results.CompareResult) -> Iterator[str]:
    if not (result.table and result.plot):
        yield f"This comparison would take about {result.estimated_minutes:.0f} minutes."
        return
    rows = [
        [
            row.variant,
            f"{row.share}%",
            f"{row.labels:,}",
            f"{row.accuracy:.3f} +- {row.accuracy_spread:.3f}",
            f"{row.macro_f1:.3f} +- {row.macro_f1_spread:.3f}",
        ]
        for row in result.rows
    ]
    yield from _format_table(["variant", "share", "labels", "accuracy", "macro-F1"], rows)
    yield f"Wrote {_shorten_path(result.table)} and {_shorten_path(result.plot)}"


def _format_table(header: list[str], rows: Sequence[list[str]], indent: str = "") -> Iterator[str]:
    name_width, *cell_widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    for name, *cells in (header, *rows):
        yield indent + "  ".join([name.ljust(name_width), *map(str.rjust, cells, cell_widths)])


def _format_estimate(estimate: results.Estimate | None) -> str:
    return f"{estimate.value:.2f} ({estimate.low:.2f}-{estimate.high:.2f})" if estimate else "-"


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _format_statuses(result: results.TileResult | results.PredictResult) -> Iterator[str]:
    yield f"  Status: {_format_counts(result.statuses)}"
    if result.suggested_area:
        yield (
            "  Most buildings lie outside the imagery. To skip them and save time: "
            f"--area {result.suggested_area}"
        )


def _format_shift(result: results.TileResult | results.PredictResult) -> Iterator[str]:
    if result.shifted:
        yield (
            f"  Shift: {result.shifted:,} roof(s) are offset from their footprints, "
            f"typically by {result.typical_shift:.1f} m"
        )


def _format_unreadable(names: list[str]) -> Iterator[str]:
    if names:
        yield f"  Corrupt imagery, whose buildings are marked unreadable: {format_list(names)}"


def _format_reused(reused: bool) -> str:
    return " (reused)" if reused else ""


def _shorten_path(path: Path) -> Path:
    path = Path(os.path.abspath(path))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
