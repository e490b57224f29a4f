"""The trials of a comparison: one per variant, percentage of the labels and seed."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from roofcl.comparison.variants import Variant
from roofcl.data import samplers
from roofcl.data.chips import Chips
from roofcl.data.labels import Labels
from roofcl.errors import RoofclError
from roofcl.inference.embeddings import compute_logits
from roofcl.inference.metrics import evaluate_logits
from roofcl.inference.spatial_split import MIN_LABELS_FOR_VALIDATION, compute_validation_mask
from roofcl.train.finetune import Finetuning
from roofcl.train.pretrain import Pretraining
from roofcl.workspace import files
from roofcl.workspace.workspace import ENCODER_FILE


class Split:
    """A spatial split into validation blocks and training labels, which trials subsample."""

    def __init__(self, chips: Chips, labels: Labels) -> None:
        self.chips, self.labels = chips, labels
        self.validation_mask = compute_validation_mask(chips.positions, labels.targets)
        self.validation_rows = labels.rows[self.validation_mask[labels.rows]]
        if not len(self.validation_rows):
            raise RoofclError(
                f"compare requires at least {MIN_LABELS_FOR_VALIDATION} labels, got "
                f"{len(labels.rows)}."
            )

    def sample_labels(self, percentage: int, seed: int) -> Labels:
        """Sample `percentage` of each class's training labels. Samples of a `seed` are nested."""
        targets = np.full(len(self.chips), -1)
        rng = np.random.default_rng(seed)
        for rows in samplers.group_rows_by_class(
            np.where(self.validation_mask, -1, self.labels.targets)
        ):
            sampled_rows = rng.permutation(rows)[: math.ceil(len(rows) * percentage / 100)]
            targets[sampled_rows] = self.labels.targets[sampled_rows]
        return replace(self.labels, targets=targets)

    def plan_pretraining(self, variant: Variant) -> Pretraining | None:
        options = variant.pretraining
        labels = self.sample_labels(100, 0) if options and options.sampler == "labels" else None
        return Pretraining.plan(self.chips, options, labels) if options else None


@dataclass(frozen=True)
class Trial:
    split: Split
    variant: Variant
    pretraining: Pretraining | None
    label_percentage: int
    seed: int

    def plan_finetuning(self, pretrained: bool) -> Finetuning:
        """Plan the fine-tuning. With `pretrained` false, the plan does not need the encoder file.

        Such a plan serves only for the cost estimate and the cache key.
        """
        options = replace(self.variant.finetuning, seed=self.seed)
        if pretrained and self.pretraining:
            options = options.with_encoder(self.pretraining.output_directory / ENCODER_FILE)
        return Finetuning.plan(
            self.split.chips, options, self.split.sample_labels(self.label_percentage, self.seed)
        )

    @property
    def result_path(self) -> Path:
        encoder = self.pretraining and self.pretraining.output_directory.name
        key = files.compute_digest(
            self.plan_finetuning(pretrained=False).get_cache_key(),
            encoder,
            self.split.labels.compute_digest(),
        )
        return self.split.chips.workspace.root / "trials" / f"{key}.json"

    def run(self) -> dict[str, float]:
        result_path, split = self.result_path, self.split
        if not result_path.exists():
            job = self.plan_finetuning(pretrained=True)
            directory = result_path.with_suffix("")
            network = job.train_first_stage(split.validation_mask, directory)
            logits, _ = compute_logits(network, split.chips, split.validation_rows)
            scores = evaluate_logits(
                network.info, logits, split.labels.targets[split.validation_rows], biased=False
            )
            files.write_json(
                result_path,
                {
                    "labels": len(job.labels.rows),
                    "accuracy": scores.accuracy,
                    "macro_f1": scores.macro_f1,
                },
            )
            shutil.rmtree(directory, ignore_errors=True)
        return files.read_json(result_path)
