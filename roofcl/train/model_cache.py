"""A workspace's models, each in a directory named by a digest of its settings."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from roofcl import versions
from roofcl.data.chips import Chips
from roofcl.data.labels import Labels
from roofcl.data.provenance import sample_hashes
from roofcl.models.model_file import ModelInfo, read_info
from roofcl.options import FinetuneOptions
from roofcl.results import Evaluation, FinetuneResult
from roofcl.workspace import files, summaries
from roofcl.workspace.workspace import MODEL_FILE


def describe_inputs(chips: Chips, labels: Labels, options: FinetuneOptions) -> dict[str, object]:
    """Return the part of a model's settings that does not depend on how it is trained."""
    return {
        "labelling": options.labelling,
        "versions": versions.MODEL,
        "chips": chips.content_digest,
        "labels": labels.compute_digest(),
    }


def get_or_create_model(
    chips: Chips,
    labels: Labels,
    task: str,
    settings: dict[str, object],
    create_model: Callable[[Path], Evaluation | None],
) -> FinetuneResult:
    """Return the cached model for `settings`, or call `create_model` with the output path."""
    directory = chips.workspace.root / "models" / files.compute_digest(settings)
    path = directory / MODEL_FILE
    if summaries.is_finished(directory) and path.exists():
        read_info(path)  # report a corrupt file here rather than in `predict`
        return summaries.load_summary(directory, FinetuneResult, reused=True)

    evaluation = create_model(path)
    result = FinetuneResult(
        labels.classes,
        labels.count_by_class(),
        labels.too_rare,
        labels.check_count,
        evaluation,
        path,
        task=task,
    )
    summaries.save_summary(directory, result, settings=settings)
    for checkpoint in directory.glob("*.checkpoint"):
        checkpoint.unlink()
    return result


def add_provenance(
    info: ModelInfo, path: Path, chips: Chips, labels: Labels, options: FinetuneOptions
) -> ModelInfo:
    """Return `info` with the origin of the model at `path`, and its training scene."""
    return replace(
        info,
        origin=path.parent.name,
        labelling=options.labelling | {"provenance": labels.provenance},
        scene_hashes=sample_hashes(chips.signatures),
        scene_building_count=chips.summary["result"]["buildings"],
    )
