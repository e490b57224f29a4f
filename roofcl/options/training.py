"""Options for training a network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from roofcl.errors import RoofclError
from roofcl.options.inputs import LabelColumn, LabelOptions
from roofcl.parsing import (
    Options,
    Pipeline,
    Preset,
    Weights,
    define_option,
    format_option_value,
    parse_integers,
    parse_lowercase_list,
    parse_pipeline,
    parse_weights,
    validate_choices,
)
from roofcl.shapes import DEFAULT_SHAPES, SHAPES

AUGMENTATIONS = ("crop", "flip", "colour", "grey", "blur", "affine")
MethodName = Literal["byol", "simclr", "scatsimclr"]
MethodChoice = Literal[MethodName, "none"]
Sampler = Literal["uniform", "labels", "clusters"]
LabelSampler = Literal["uniform", "labels"]
Recipe = Literal["roofcl", "paper"]
PretextName = Literal["none", "rotation", "jigsaw"]
Adapter = Literal["light", "8", "12", "16", "30"]


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    device: str = define_option("auto", "auto, cpu, mps, cuda or cuda:N.")


@dataclass(frozen=True, kw_only=True)
class InitialWeightsOptions(DeviceOptions):
    backbone: str | None = define_option(
        None, "Any timm model. Default: roofnet, a truncated ResNet-18."
    )
    weights: Weights | None = define_option(
        None,
        "Initial weights: rendered, public, none (random), a roofcl file, or a torchgeo name. "
        "Default: rendered for roofnet, public for other backbones.",
        parser=parse_weights,
    )


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(InitialWeightsOptions, LabelOptions):
    epochs: int | None = define_option(
        None, "The number of epochs. Default: depends on the data and device.", least=1
    )
    minutes: float | None = define_option(
        None, "Fit the training schedule into this many minutes.", least=1e-3
    )
    batch_size: int | None = define_option(
        None, "Chips per step, summed over all devices.", least=2
    )
    lr: float | None = define_option(None, "The peak learning rate.", least=1e-12)
    seed: int = define_option(0, "The random seed.", least=0)

    def check(self) -> None:
        if self.epochs and self.minutes:
            raise RoofclError(
                "--epochs and --minutes both set the training length. Pass only one of them."
            )


@dataclass(frozen=True, kw_only=True)
class AugmentOptions(Options):
    augment: Pipeline | None = define_option(
        None,
        "An augmentation pipeline file written by albumentations.save.",
        parser=parse_pipeline,
    )


@dataclass(frozen=True, kw_only=True)
class ViewOptions(AugmentOptions):
    recipe: Recipe = define_option("roofcl", "Use roofcl's hyperparameters, or the paper's.")
    without: tuple[str, ...] = define_option(
        (), f"Augmentations to disable: {','.join(AUGMENTATIONS)}.", parser=parse_lowercase_list
    )
    affine: bool = define_option(False, "Add the strong affine warps from the ScatSimCLR paper.")

    def check(self) -> None:
        validate_choices(self.without, AUGMENTATIONS, "--without")
        if self.affine and "affine" in self.without:
            raise RoofclError("--affine and --without affine contradict each other.")
        if self.augment is not None and (self.without or self.affine):
            raise RoofclError(
                "--augment replaces the augmentations that --without and --affine adjust. "
                "Change its pipeline instead."
            )


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TrainingOptions, ViewOptions):
    method: MethodName = define_option("simclr", "The contrastive method.")
    sampler: Sampler = define_option(
        "uniform", "Balance batches by labels, or by clusters of features."
    )
    pretext: PretextName = define_option(
        "none", "An auxiliary pretext task for simclr and scatsimclr."
    )
    scales: int | None = define_option(
        None, "ScatSimCLR's J, 1 to 4. Default: 2.", least=1, flag="-J"
    )
    orientations: int | None = define_option(
        None,
        "ScatSimCLR's L, up to 16. Default: 8 with the light adapter, else 16.",
        least=1,
        flag="-L",
    )
    adapter: Adapter | None = define_option(
        None, "ScatSimCLR's adapter, in blocks. Default: light on a CPU, else 12."
    )
    devices: int = define_option(1, "The number of local GPUs, or CPU processes, to use.", least=1)
    compile: bool | None = define_option(
        None,
        "Compile the encoder first. Needs a C++ compiler. Default: for long runs on one CUDA GPU.",
    )

    def check(self) -> None:
        is_scattering = self.method == "scatsimclr"
        if self.pretext != "none" and self.method == "byol":
            raise RoofclError("--pretext requires --method simclr or scatsimclr, got byol.")
        if not is_scattering and (self.scales or self.orientations or self.adapter):
            raise RoofclError("--scales, --orientations and --adapter need --method scatsimclr.")
        if is_scattering and (self.backbone or self.weights not in (None, Preset.none)):
            raise RoofclError(
                "ScatSimCLR has its own encoder with random initialisation, so it takes no "
                "--backbone or --weights. Choose its size with --adapter."
            )
        if (self.scales or 0) > 4:
            raise RoofclError(f"--scales must be between 1 and 4, got {self.scales}.")
        if (self.orientations or 0) > 16:
            raise RoofclError(f"--orientations must be between 1 and 16, got {self.orientations}.")
        if not self.labels and (self.sampler == "labels" or self.classes or self.codes):
            raise RoofclError(
                "--sampler labels, --classes and --codes need --labels COLUMN. "
                "To balance batches without labels, use --sampler clusters."
            )
        if self.batch_size and (
            self.batch_size % self.devices or self.batch_size < 2 * self.devices
        ):
            raise RoofclError(
                f"--batch-size ({self.batch_size}) must be a multiple of --devices "
                f"({self.devices}), and at least {2 * self.devices}."
            )


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(LabelColumn):
    shapes: tuple[str, ...] | None = define_option(
        None,
        f"With no labels, the roof shapes to predict. Default: {','.join(DEFAULT_SHAPES)}. "
        f"Others: {','.join(name for name in SHAPES if name not in DEFAULT_SHAPES)}.",
        parser=parse_lowercase_list,
    )

    def check(self) -> None:
        validate_choices(self.shapes or (), SHAPES, "--shapes")
        if self.shapes is not None and (self.labels or self.labels_from):
            raise RoofclError("--shapes is for runs with no labels. Drop classes with --classes.")
        if self.shapes is not None and len(set(self.shapes)) < 2:
            raise RoofclError(
                f'--shapes requires at least two shapes, got "{format_option_value(self.shapes)}".'
            )


@dataclass(frozen=True, kw_only=True)
class AuxiliaryDataOptions(ShapeOptions):
    self_training: bool = define_option(
        True, "Also train on confident pseudo-labels of unlabelled roofs."
    )
    rendered_roofs: bool = define_option(
        True, "Also train on rendered (synthetic) roofs, for classes that are roof shapes."
    )

    def check(self) -> None:
        if self.shapes and not self.rendered_roofs:
            raise RoofclError("--shapes requires rendered roofs. Remove --no-rendered-roofs.")


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(TrainingOptions, AuxiliaryDataOptions, ViewOptions):
    freeze: bool = define_option(
        False, "Linear evaluation: train only the last layer on frozen features."
    )
    sampler: LabelSampler = define_option("uniform", "Balance batches by labels.")

    def with_encoder(self, encoder: Path | None) -> Self:
        return replace(self, weights=encoder, backbone=None) if encoder else self

    @property
    def labelling(self) -> dict[str, Any]:
        """The options that define the classes."""
        return {
            name: getattr(self, name) for name in ("task", "labels", "classes", "codes", "shapes")
        }


@dataclass(frozen=True, kw_only=True)
class CompareOptions(TrainingOptions, AugmentOptions):
    shares: tuple[int, ...] = define_option(
        (5, 10, 25, 50, 75, 100),
        "Percentages of the training labels to use.",
        parser=parse_integers,
    )
    seeds: int = define_option(3, "The number of random label subsets per percentage.", least=1)
    dry_run: bool = define_option(False, "Print the estimated run time, and exit.")

    def check(self) -> None:
        if not self.labels:
            raise RoofclError("compare requires labels for evaluation. Pass --labels COLUMN.")
        if not self.shares or not all(0 < percent <= 100 for percent in self.shares):
            raise RoofclError(
                f'Invalid value "{format_option_value(self.shares)}" for --shares. '
                "Expected percentages from 1 to 100."
            )
