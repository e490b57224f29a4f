"""A task's model when there are no labels: the shipped weights, with the scene's class priors."""

from pathlib import Path

from roofcl.data.chips import Chips
from roofcl.data.labels import Labels
from roofcl.inference.classifier import Classifier, forward_rows
from roofcl.inference.onnx_backend import build_onnx_forward
from roofcl.inference.priors import adapt_priors, select_prior_sample
from roofcl.models.model_file import GRAPH_TENSOR, ROOFNET, Architecture
from roofcl.models.shipped import (
    describe_zero_shot_model,
    has_shipped_weights,
    read_shipped_tensors,
    write_model,
)
from roofcl.options import FinetuneOptions
from roofcl.parsing import Preset
from roofcl.results import FinetuneResult
from roofcl.shapes import SHAPES
from roofcl.train.model_cache import add_provenance, describe_inputs, get_or_create_model
from roofcl.train.sample_predictions import save_sample_predictions


def is_zero_shot(chips: Chips, labels: Labels, options: FinetuneOptions) -> bool:
    """Return True if there are no `labels`, and `options` request no training."""
    return (
        not len(labels.rows)
        and set(labels.classes) <= set(SHAPES)
        and has_shipped_weights(Architecture(options.backbone or ROOFNET), chips.spec)
        and options.weights in (None, Preset.rendered)
        and options.recipe == "roofcl"
        and options.rendered_roofs
        and not (options.epochs or options.minutes or options.freeze or options.augment)
    )


def create_zero_shot_model(
    chips: Chips, labels: Labels, options: FinetuneOptions
) -> FinetuneResult:
    """Return a model of `labels.classes` for the scene of `chips`. Nothing is trained."""
    shipped_info = describe_zero_shot_model(labels.classes)

    def create_model(path: Path) -> None:
        tensors = read_shipped_tensors(shipped_info.outputs)
        forward = build_onnx_forward(tensors[GRAPH_TENSOR].tobytes(), path)
        logits, _ = forward_rows(forward, chips, select_prior_sample(len(chips)), in_threads=True)
        info = add_provenance(adapt_priors(shipped_info, logits), path, chips, labels, options)
        save_sample_predictions(path.parent, Classifier(info, forward), chips, labels, True)
        write_model(path, tensors, info)

    start = {"backbone": ROOFNET, "weights": str(Preset.rendered), "origin": shipped_info.origin}
    settings = describe_inputs(chips, labels, options) | {"start": start}
    return get_or_create_model(chips, labels, options.task, settings, create_model)
