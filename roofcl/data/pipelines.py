"""Random augmentation by albumentations, one chip at a time, on the CPU."""

import copy
import json
import os
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cv2
import numpy as np
import yaml

from roofcl.data.step import Step
from roofcl.errors import RoofclError

_MAX_FILE_BYTES = 2**20
_VALIDATION_RUN_COUNT = 16  # validation runs before training, so that most errors are raised early


def import_albumentations() -> ModuleType:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # disables its PyPI version check on import
    import albumentations

    return albumentations


@dataclass(frozen=True)
class Pipeline:
    compose: Any
    name: str  # for error messages

    @classmethod
    def from_argument(cls, augment: object, chip: np.ndarray) -> "Pipeline":
        """Return the pipeline for `augment`, a file path or a Compose, validated on `chip`."""
        albumentations = import_albumentations()
        if isinstance(augment, Path):
            pipeline = cls(_read_pipeline(augment), str(augment))
        elif isinstance(augment, albumentations.BaseCompose | albumentations.BasicTransform):
            pipeline = cls(copy.deepcopy(augment), "The pipeline")
        else:
            raise RoofclError(
                "--augment must be a file path or an albumentations.Compose, got "
                f"{type(augment).__name__}."
            )
        for seed in range(_VALIDATION_RUN_COUNT):
            pipeline.augment_chip(chip, seed)
        return pipeline

    def get_cache_key(self) -> str:
        """Return a key that is equal for a Compose and its file, whatever its name or format."""
        with _wrap_errors(
            f"{self.name} cannot be serialised, which is required to save the run's settings"
        ):
            # The round trip rejects a Lambda, whose function would not be serialised.
            loaded = _build_compose(json.loads(json.dumps(self.compose.to_dict())))
        return json.dumps(loaded.to_dict()["transform"], sort_keys=True)

    def augment_chip(self, chip: np.ndarray, seed: int) -> np.ndarray:
        """Return a view of `chip` (size, size, 4), at the pipeline's size. Not thread-safe."""
        # `set_random_seed` would give all transforms the same random stream, correlating them.
        self.compose.set_random_state(np.random.default_rng(seed), random.Random(seed))
        with _wrap_errors(f"{self.name} fails on a chip of {len(chip)} pixels"):
            result = self.compose(image=chip[..., :3].copy(), mask=chip[..., 3].copy())
            image = result["image"]
            if image.dtype == np.uint8 and image.shape[2:] == (3,):
                return np.dstack([image, result["mask"]])
        raise RoofclError(
            f"{self.name} must return uint8 RGB images. Remove Normalize, ToFloat, ToTensorV2 "
            "and similar transforms: roofcl does these conversions itself."
        )

    def augment_batch(self, chips: np.ndarray, step: Step, view_index: int = 0) -> np.ndarray:
        """Return view `view_index` of `step` for each of `chips`, resized to the chip size."""
        local_copy, views = copy.deepcopy(self), np.empty_like(chips)  # a Compose has RNG state
        seeds = np.random.default_rng([step.get_local_seed(), view_index]).integers(
            2**62, size=len(chips)
        )
        for row, seed in enumerate(seeds.tolist()):
            views[row] = cv2.resize(local_copy.augment_chip(chips[row], seed), chips.shape[1:3])
        return views


def _read_pipeline(path: Path) -> Any:
    """Load the pipeline at `path`, which can name only built-in transforms and literal values."""
    if not path.is_file():
        raise RoofclError(f"{path} does not exist. Check the path after --augment.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise RoofclError(f"{path} exceeds the 1 MB limit for a pipeline file. Check --augment.")
    content = path.read_bytes()
    with _wrap_errors(f"{path} is not a pipeline in the format of albumentations.save"):
        try:
            saved = json.loads(content)
        except ValueError:
            saved = yaml.safe_load(content)
        if not (isinstance(saved, dict) and "transform" in saved):
            raise ValueError('missing key "transform"')
        return _build_compose(saved)


def _build_compose(saved: dict[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore"):  # it warns about its own serialised output
        compose = import_albumentations().from_dict(saved)
    _reject_unknown_arguments(compose)
    return compose


def _reject_unknown_arguments(transform: Any) -> None:
    """Raise ValueError for an unknown argument of `transform`; albumentations would ignore it."""
    for child in getattr(transform, "transforms", ()):
        _reject_unknown_arguments(child)
    for name in getattr(transform, "invalid_args", ()):
        if name not in transform.get_transform_init_args_names():
            raise ValueError(f'{type(transform).__name__} has no parameter "{name}"')


@contextmanager
def _wrap_errors(message: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # albumentations, OpenCV and the parsers share no base exception
        cause = f"unknown or missing: {error}" if isinstance(error, KeyError) else str(error)
        raise RoofclError(f"{message} ({' '.join(cause.split()):.300}).") from error
