"""The chips as a torchgeo dataset."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import torch
from matplotlib.figure import Figure
from torchgeo.datasets import NonGeoDataset

from roofcl.data.chips import Chips
from roofcl.data.labels import read_labels
from roofcl.data.pipelines import Pipeline
from roofcl.errors import translate_errors
from roofcl.options import (
    Augment,
    AugmentOptions,
    Codes,
    LabelOptions,
    LabelSource,
    Renames,
    Workdir,
)
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.steps.sync import load_synced_chips
from roofcl.workspace.workspace import Workspace

Sample = dict[str, Any]


class RoofChips(NonGeoDataset):
    """A workspace's chips.

    A sample has `image` (3, size, size; float32, 0 to 255), `mask` (size, size; 1 inside the
    footprint) and `fid`. With `labels`, it also has `label`: an index into `classes`, or -1.
    """

    @translate_errors()
    def __init__(
        self,
        workdir: Workdir = None,
        transforms: Callable[[Sample], Sample] | None = None,
        *,
        task: str = LabelOptions.task,
        labels: str | None = None,
        labels_from: LabelSource | None = None,
        id: str | None = None,
        encoding: str | None = None,
        classes: Renames | None = None,
        codes: Codes | None = None,
        augment: Augment | None = None,
    ) -> None:
        """Open the chips in `workdir`. `augment` is applied before `transforms`.

        The options are those of `finetune`.
        """
        keywords = save_geometry_arguments(locals())
        options, augmentation = (
            LabelOptions.from_arguments(keywords),
            AugmentOptions.from_arguments(keywords).augment,
        )
        workspace, self.transforms = Workspace(workdir), transforms
        self.chips = (
            load_synced_chips(workspace, options) if options.has_labels else Chips(workspace)
        )
        self.labels = read_labels(self.chips, options) if options.has_labels else None
        self.classes = self.labels.classes if self.labels else []
        self.pipeline = (
            None if augmentation is None else Pipeline.from_argument(augmentation, self.chips[0])
        )

    def __len__(self) -> int:
        return len(self.chips)

    def __getitem__(self, index: int) -> Sample:
        pixels = self.chips[index]
        if self.pipeline:  # a DataLoader reseeds torch for each worker and epoch
            pixels = self.pipeline.augment_chip(pixels, int(torch.randint(2**62, ())))
        chip = torch.from_numpy(pixels).permute(2, 0, 1)
        sample = {
            "image": chip[:3].float(),
            "mask": (chip[3] > 127).long(),
            "fid": torch.tensor(self.chips.fids[index]),
        }
        if self.labels:
            sample["label"] = torch.tensor(self.labels.targets[index])
        return self.transforms(sample) if self.transforms else sample

    def plot(self, sample: Sample, show_titles: bool = True, suptitle: str | None = None) -> Figure:
        """Plot `sample` with its footprint outline, titled by its label and any `prediction`."""
        figure, axes = plt.subplots(figsize=(4, 4))
        axes.imshow(sample["image"].permute(1, 2, 0).clamp(0, 255).byte().numpy())
        axes.contour(sample["mask"].numpy(), levels=[0.5], colors="yellow", linewidths=1)
        axes.axis("off")
        if show_titles:
            keys = [key for key in ("label", "prediction") if int(sample.get(key, -1)) >= 0]
            axes.set_title(
                "\n".join(f"{key}: {self.classes[int(sample[key])]}" for key in keys),
                parse_math=False,
            )
        if suptitle:
            figure.suptitle(suptitle)
        return figure
