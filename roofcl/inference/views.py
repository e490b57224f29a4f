"""Test-time augmentation: additional views of a roof, while its class is uncertain."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from roofcl.models.model_file import SLOPE_CHANNELS

_DIRECTION_INDICES = np.arange(8)


class View(NamedTuple):
    max_score_ratio: float  # the view is used while the ratio of the top two scores is below this
    transform: Callable[[np.ndarray], np.ndarray]  # transforms a chip
    inverse_transform: Callable[[np.ndarray], np.ndarray]  # inverts it on maps (n, c, h, w)
    directions: np.ndarray  # the transformed index of each slope direction

    def invert_maps(self, slopes: np.ndarray) -> np.ndarray:
        channels = np.arange(slopes.shape[1])
        channels[2:SLOPE_CHANNELS] = 2 + self.directions % 8
        return self.inverse_transform(slopes)[:, channels]


ADDITIONAL_VIEWS = [
    View(
        9.0,
        lambda chip: cv2.rotate(chip, cv2.ROTATE_90_CLOCKWISE),
        lambda maps: np.rot90(maps, 1, (2, 3)),
        _DIRECTION_INDICES + 2,
    ),
    View(2.5, lambda chip: cv2.flip(chip, 0), lambda maps: maps[:, :, ::-1], -_DIRECTION_INDICES),
    View(
        1.5,
        lambda chip: cv2.flip(cv2.transpose(chip), -1),
        lambda maps: maps[:, :, ::-1, ::-1].mT,
        6 - _DIRECTION_INDICES,
    ),
]
