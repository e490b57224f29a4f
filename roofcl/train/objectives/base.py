"""The interface between the training loop and an objective."""

from abc import ABC, abstractmethod

from lightning.fabric import Fabric
from torch import Tensor, nn

from roofcl.data.augmentations import Augmentation, augment_with_transforms, chips_to_images
from roofcl.data.pipelines import Pipeline
from roofcl.data.step import Step
from roofcl.models.network import Network
from roofcl.models.slopes import compute_map_loss
from roofcl.train.device_cache import Batch, DeviceCache
from tiles.batch import ChipSource

Metrics = dict[str, Tensor]
Views = Augmentation | Pipeline  # applied on the device, or during batch loading


class Objective(nn.Module, ABC):
    """Training runs in logging intervals. State that changes between them is stored in buffers."""

    network: Network
    chips_per_step: int

    def __init__(self) -> None:
        super().__init__()
        self.feed = DeviceCache()

    @abstractmethod
    def get_sources(self) -> list[ChipSource]:
        """Return the sources that are read through the device cache, and may be preloaded."""

    def attach(self, fabric: Fabric) -> None:
        """Hook called once, before training."""

    def prepare(self, step: Step) -> None:
        """Hook called before each logging interval."""

    @abstractmethod
    def get_batch(self, step: Step) -> Batch:
        """Return the batch for `step`. May be called ahead of time, on a loader thread."""

    @abstractmethod
    def forward(self, batch: Batch, step: Step) -> Metrics:
        """Return scalar metrics. The one named "loss" is minimised."""

    def after_step(self, step: Step) -> None:
        """Hook called after each optimiser step."""

    def evaluate(self, metrics: dict[str, float], step: Step) -> dict[str, float]:
        """Return additional metrics, before training and after each logging interval.

        May raise `DivergenceError` based on the mean `metrics` of the interval.
        """
        return {}


def apply_pipeline(batch: Batch, views: Views, step: Step) -> Batch:
    """Replace the real chips of `batch` in place with augmented views, if `views` is a pipeline.

    Rendered roofs keep the default augmentation, since only that reports the geometric transform
    that their slope targets need.
    """
    if isinstance(views, Pipeline):
        real_chips = batch["chips"].numpy()[
            : len(batch["chips"]) - len(batch.get("label_maps", ()))
        ]
        real_chips[:] = views.augment_batch(real_chips, step)
    return batch


def compute_features_and_map_loss(
    network: Network, batch: Batch, views: Views, step: Step, view_size: int
) -> tuple[Tensor, Tensor]:
    """Return the features of one random view per chip, and the label-map loss.

    `batch["label_maps"]` corresponds to the last chips of the batch.
    """
    chips, rendered_count = batch["chips"], len(batch.get("label_maps", ()))
    augmentation = views if isinstance(views, Augmentation) else Augmentation()
    images, placements = augment_with_transforms(
        chips, augmentation, view_size, step.create_generator(chips.device)
    )
    if isinstance(views, Pipeline) and (real_count := len(chips) - rendered_count):
        images[:real_count] = chips_to_images(chips[:real_count], view_size)
    encoded, logits = network.forward_features_and_maps(images, rendered_count)
    features = network.append_geometry_features(encoded, images, batch["sides"])
    if logits is None:
        return features, features.new_zeros(())
    return features, compute_map_loss(logits, batch["label_maps"], placements[-rendered_count:])


class DivergenceError(Exception):
    """Training diverged. The message is the reason, and completes "Training stopped: ..."."""
