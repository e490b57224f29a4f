"""The pretraining objective: a contrastive loss, plus optional auxiliary losses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from lightning.fabric import Fabric
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier
from torch import Tensor, nn

from roofcl.data import samplers
from roofcl.data.augmentations import (
    Augmentation,
    augment_chips,
    augment_with_transforms,
    chips_to_images,
)
from roofcl.data.pipelines import Pipeline
from roofcl.data.step import Step
from roofcl.data.synthetic import RenderedRoofs
from roofcl.inference.embeddings import compute_unit_embeddings
from roofcl.methods import Method
from roofcl.methods.pretext import Pretext
from roofcl.models.network import Encoder, Network
from roofcl.models.slopes import compute_map_loss
from roofcl.options import Sampler
from roofcl.train.device_cache import Batch
from roofcl.train.objectives import distillation
from roofcl.train.objectives.base import DivergenceError, Metrics, Objective, Views
from tiles.batch import ChipSource

CHIPS_PER_RENDERED = 3
_CLUSTER_COUNT = 16
_STAGE_COUNT = 4  # cluster refreshes and probe evaluations per run
_PROBE_SAMPLE_SIZE = 1000
_COLLAPSE_THRESHOLD = 0.01  # std of the normalised projections; 1 for random directions


@dataclass(frozen=True)
class ContrastiveData:
    """The inputs and sampling settings of pretraining batches."""

    chips: ChipSource
    batch_size: int
    views: Sequence[Views]  # two, of the same type
    sampler: Sampler = "uniform"
    targets: np.ndarray | None = None  # for the labels sampler and the probe
    rendered: RenderedRoofs | None = None  # replayed, to prevent forgetting synthetic pretraining
    teacher_embeddings: distillation.TeacherEmbeddings | None = None  # DINOv2's
    cluster_pool_size: int = 3000  # pool size of the clusters sampler, between refreshes


class ContrastiveObjective(Objective):
    clusters: Tensor  # (2, n): chip rows, and their cluster indices
    stages: Tensor  # stage of the last cluster refresh, and of the last probe evaluation

    def __init__(
        self, network: Network, method: Method, pretext: Pretext | None, data: ContrastiveData
    ) -> None:
        super().__init__()
        self.network, self.method, self.pretext, self.data = network, method, pretext, data
        self.chips_per_step = data.batch_size
        self.describer = data.teacher_embeddings and nn.Linear(
            network.encoder.width, distillation.EMBEDDING_WIDTH
        )
        self._rows = np.arange(len(data.chips))
        self._groups = list[np.ndarray]()
        self._pipelines = [
            augmentation for augmentation in data.views if isinstance(augmentation, Pipeline)
        ]
        self._is_compiled = False
        for module in filter(None, [network.measures, network.head, network.decoder]):
            module.requires_grad_(data.rendered is not None)
        pool_size = min(len(data.chips), data.cluster_pool_size) * (data.sampler == "clusters")
        self.register_buffer("clusters", torch.zeros(2, pool_size, dtype=torch.long))
        self.register_buffer("stages", torch.tensor([-1, -1]))

    def compile_encoders(self) -> None:
        """Compile the online encoder, and any copy that the method holds."""
        for module in self.modules():
            if isinstance(module, Encoder):
                module.compile_training()
        self._is_compiled = True

    def get_sources(self) -> list[ChipSource]:
        return [] if self._pipelines else list(filter(None, [self.data.chips, self.data.rendered]))

    def attach(self, fabric: Fabric) -> None:
        self.method.fabric = fabric

    def prepare(self, step: Step) -> None:
        if self.data.sampler == "labels" and self.data.targets is not None:
            self._groups = self._groups or samplers.group_rows_by_class(self.data.targets)
        elif self.data.sampler == "clusters":
            if self._advance_stage(0, step):
                self.clusters.copy_(torch.from_numpy(self._cluster_chips(step)))
            rows, clusters = self.clusters.cpu().numpy()
            self._groups = [rows[members] for members in samplers.group_rows_by_class(clusters)]

    def get_batch(self, step: Step) -> Batch:
        if self._groups:
            rows = samplers.sample_balanced_rows(
                self._groups, self.data.batch_size, step.create_shared_rng()
            )
        else:
            rows = samplers.sample_shuffled_rows(self._rows, self.data.batch_size, step)
        rows = step.get_local_rows(rows)
        chips = self.feed.take(self.data.chips, rows)["chips"]
        if self._pipelines:
            views = [
                pipeline.augment_batch(chips.numpy(), step, index)
                for index, pipeline in enumerate(self._pipelines)
            ]
            chips = torch.from_numpy(np.concatenate(views))
        batch = {"chips": chips, "rows": torch.from_numpy(rows)}
        if self.data.teacher_embeddings:
            batch["descriptions"] = torch.from_numpy(self.data.teacher_embeddings[rows])
        if rendered := self.data.rendered:
            rng = np.random.default_rng(step.get_local_seed())
            rows = rng.integers(len(rendered), size=len(rows) // CHIPS_PER_RENDERED + 1)
            roofs = self.feed.take(rendered, rows)
            batch |= {f"rendered_{name}": value for name, value in roofs.items()}
            batch["shapes"] = torch.from_numpy(rendered.shapes[rows])
            batch["label_maps"] = torch.from_numpy(rendered.label_maps[rows])
        return batch

    def forward(self, batch: Batch, step: Step) -> Metrics:
        if self._is_compiled:  # lets CUDA graphs reuse the last step's memory
            torch.compiler.cudagraph_mark_step_begin()
        network = self.network
        generator = step.create_generator(batch["chips"].device)
        views = self._make_views(batch["chips"], generator)
        if self.pretext:
            views, pretext_targets = self.pretext.transform_views(views, generator)
        images = views
        if self.data.rendered:
            roofs, placements = augment_with_transforms(
                batch["rendered_chips"], Augmentation(), network.encoder.pixels, generator
            )
            images = torch.cat([views, roofs])
        encoded, map_logits = network.forward_features_and_maps(images, len(images) - len(views))
        features, rendered_features = encoded.tensor_split([len(views)])

        loss, projections = self.method(views, features, batch["rows"])
        projection_std = F.normalize(projections.detach().float()).var(0).sum().sqrt()
        metrics = {"contrastive_loss": loss, "spread": projection_std}
        if self.describer:
            distance = distillation.distillation_loss(
                self.describer(features), batch["descriptions"]
            )
            loss, metrics["distillation_loss"] = (
                loss + distillation.LOSS_WEIGHT * distance,
                distance,
            )
        if self.pretext:
            pretext_loss, metrics["pretext_accuracy"] = self.pretext(
                features, pretext_targets, step.progress
            )
            loss = loss + pretext_loss
        if self.data.rendered:
            logits = network.head(
                network.append_geometry_features(rendered_features, roofs, batch["rendered_sides"])
            )
            loss = loss + F.cross_entropy(logits.float(), batch["shapes"])
        if map_logits is not None:
            metrics["slope_loss"] = compute_map_loss(map_logits, batch["label_maps"], placements)
            loss = loss + metrics["slope_loss"]
        return {"loss": loss, **metrics}

    def after_step(self, step: Step) -> None:
        self.method.after_step(self.network.encoder, step.progress)

    def evaluate(self, metrics: dict[str, float], step: Step) -> dict[str, float]:
        if metrics.get("spread", 1) < _COLLAPSE_THRESHOLD:
            raise DivergenceError("the encoder has collapsed: all chips have the same features")
        if self.data.targets is None or not self._advance_stage(1, step):
            return {}
        return {"probe": self._compute_probe_score(self.data.targets)}

    def _make_views(self, chips: Tensor, generator: torch.Generator) -> Tensor:
        pixels = self.network.encoder.pixels
        augmentations = [
            augmentation
            for augmentation in self.data.views
            if isinstance(augmentation, Augmentation)
        ]
        if not augmentations:  # the pipelines already produced the views
            return chips_to_images(chips, pixels)
        return torch.cat(
            [
                augment_chips(chips, augmentation, pixels, generator)
                for augmentation in augmentations
            ]
        )

    def _advance_stage(self, counter_index: int, step: Step) -> bool:
        stage = int(step.progress * _STAGE_COUNT)
        is_new = stage > int(self.stages[counter_index])
        self.stages[counter_index] = stage
        return is_new

    def _cluster_chips(self, step: Step) -> np.ndarray:
        """Return (2, n) sampled rows and their k-means clusters, which separate rare roof types."""
        rows = np.sort(
            step.create_shared_rng(1).choice(self._rows, self.clusters.shape[1], replace=False)
        )
        kmeans = KMeans(max(1, min(_CLUSTER_COUNT, len(rows) // 8)), n_init=1, random_state=0)
        return np.stack(
            [rows, kmeans.fit_predict(compute_unit_embeddings(self.network, self.data.chips, rows))]
        )

    def _compute_probe_score(self, targets: np.ndarray) -> float:
        """Return the leave-one-out k-NN macro-F1 of the labelled chips."""
        rows = samplers.subsample_rows(np.flatnonzero(targets >= 0), _PROBE_SAMPLE_SIZE)
        neighbours = KNeighborsClassifier(min(5, len(rows) - 1), weights="distance")
        neighbours.fit(compute_unit_embeddings(self.network, self.data.chips, rows), targets[rows])
        return float(f1_score(targets[rows], neighbours.predict(None), average="macro"))
