"""The network: an image encoder, geometry features, a linear head and a slope decoder."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from footprints.labels import make_class_key
from roofcl.data.augmentations import chips_to_images
from roofcl.models.backbones import ROOFNET_STAGES, add_input_channel, build_backbone
from roofcl.models.devices import get_compile_mode, get_memory_format
from roofcl.models.model_file import (
    GRAPH_TENSOR,
    SLOPE_CHANNELS,
    ModelInfo,
    make_corrupt_model_error,
    read_info,
)
from roofcl.models.slopes import SlopeDecoder
from roofcl.workspace import files

_GEOMETRY_FEATURE_COUNT = 16


class Encoder(nn.Module):
    """Maps images (n, 4, h, w) in [0, 1] to features (n, width)."""

    normalisation: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        pixels: int,
        sees_footprint: bool = False,
        normalisation: Sequence[Sequence[float]] = (),
    ) -> None:
        super().__init__()
        self.has_normalisation = bool(normalisation)
        self.register_buffer("normalisation", torch.tensor(normalisation), persistent=False)
        self.backbone, self.pixels, self.sees_footprint = backbone, pixels, sees_footprint
        with torch.no_grad():
            self.width: int = backbone.eval()(torch.zeros(1, 3, pixels, pixels)).shape[1]
        backbone.train()
        if sees_footprint:
            add_input_channel(backbone)
        self._compiled: dict[str, Callable[[Tensor], Any]] = {}

    def compile_training(self) -> None:
        """Compile the training pass only: evaluation batches are too few, and vary in size."""
        mode = get_compile_mode(next(self.parameters()).device)
        for method in (self._encode, self._compute_stages):
            self._compiled[method.__name__] = torch.compile(method, dynamic=False, mode=mode)

    def forward(self, images: Tensor) -> Tensor:
        return self._select_implementation(self._encode)(images)

    def forward_stages(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of roofnet's stages. The features are the mean of the last."""
        return self._select_implementation(self._compute_stages)(images)

    def _select_implementation(self, method: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        return self._compiled.get(method.__name__, method) if self.training else method

    def _compute_stages(self, images: Tensor) -> list[Tensor]:
        return self.backbone.forward_intermediates(  # type: ignore[operator]
            self._standardise_images(images), list(range(1, len(ROOFNET_STAGES) + 1))
        )[1]

    def _encode(self, images: Tensor) -> Tensor:
        return self.backbone(self._standardise_images(images))

    def _standardise_images(self, images: Tensor) -> Tensor:
        if self.has_normalisation:
            mean, std = self.normalisation[..., None, None]
            colours = (images[:, :3] - mean) / std
            return colours.contiguous(memory_format=get_memory_format(colours.device))
        # Shading multiplies a roof's colour, so in log space a ridge has equal contrast on dark
        # and bright roofs. Standardising each chip then removes exposure and haze.
        flattened = images.flatten(2)  # avoids ONNX Runtime's slow channels-last broadcast
        log_pixels = (flattened[:, :3] + 0.04).log()
        if self.sees_footprint:
            # Weight by the mask, or dark ground would suppress the ridge of a white roof. The
            # offset added to `std` avoids amplifying faint marks on a uniform roof.
            mask = flattened[:, 3:]
            weights = mask + 0.02
            weights = weights / weights.mean(2, keepdim=True)
            log_pixels = log_pixels - (log_pixels * weights).mean((1, 2), keepdim=True)
            std = (log_pixels * log_pixels * weights).mean((1, 2), keepdim=True).sqrt() + 0.15
            log_pixels = torch.cat([3 * (log_pixels / (3 * std)).tanh(), mask - 1], 1)
        else:
            log_pixels = log_pixels - log_pixels.mean((1, 2), keepdim=True)
            log_pixels = log_pixels / (log_pixels.square().mean((1, 2), keepdim=True).sqrt() + 0.05)
        log_pixels = log_pixels.reshape(-1, log_pixels.shape[1], *images.shape[2:])
        return log_pixels.contiguous(memory_format=get_memory_format(log_pixels.device))


class Network(nn.Module):
    def __init__(self, info: ModelInfo, public_weights: Path | None = None) -> None:
        super().__init__()
        self.info = info
        backbone, pixels = build_backbone(info.architecture, info.spec.size, public_weights)
        self.encoder = Encoder(backbone, pixels, info.sees_footprint, info.normalisation)
        self.add_head()
        self.decoder = (
            SlopeDecoder(ROOFNET_STAGES, info.has_cover_maps) if info.has_decoder else None
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def add_head(self) -> None:
        """Create the layers from the encoder's features and the footprint's size to the logits."""
        self.measures = nn.Sequential(nn.Linear(4, _GEOMETRY_FEATURE_COUNT), nn.ReLU())
        self.head = _build_zero_head(
            self.encoder.width + _GEOMETRY_FEATURE_COUNT, len(self.info.outputs)
        )

    def forward(self, chips: Tensor, sides: Tensor) -> tuple[Tensor, ...]:
        """Return the logits and features of `chips` (n, size, size, 4), with `sides` in metres.

        With a decoder, the per-pixel slope and cover probabilities are the third output.
        """
        images = chips_to_images(chips)
        if self.encoder.pixels != self.info.spec.size:
            images = F.interpolate(images, (self.encoder.pixels,) * 2, mode="bilinear")
        encoded, slopes = self.forward_features_and_maps(images, None)
        features = self.append_geometry_features(encoded, images, sides)
        return (
            self.head(features),
            features,
            *([] if slopes is None else [_compute_map_probabilities(slopes)]),
        )

    def forward_features_and_maps(
        self, images: Tensor, rendered: int | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the encoder's features of `images`, and the decoder's logits or None.

        Only the last `rendered` images are decoded, or all if `rendered` is None.
        """
        if self.decoder is None or rendered == 0:
            return self.encoder(images), None
        stages = self.encoder.forward_stages(images)
        decoder_inputs = [stage[-rendered:] for stage in stages] if rendered else stages
        return stages[-1].mean((2, 3)), self.decoder(decoder_inputs)

    def append_geometry_features(self, encoded: Tensor, images: Tensor, sides: Tensor) -> Tensor:
        """Append size and aspect ratio features, which are lost in resizing to a square chip."""
        length, width = sides.float().clamp(min=0.5).log().unbind(1)
        fill_fraction = images.mean((2, 3))[:, 3]  # slicing first is slow in ONNX Runtime
        # Centred on a detached house, and scaled to about unit variance.
        geometry_features = [
            2 * (length - 2.7),
            2 * (width - 2.3),
            4 * (length - width - 0.3),
            6 * (fill_fraction - 0.65),
        ]
        return torch.cat([encoded, self.measures(torch.stack(geometry_features, 1))], 1)

    def set_classes(self, classes: list[str], auxiliary_classes: Sequence[str] = ()) -> None:
        """Create a head for `classes` and `auxiliary_classes`, reusing matching outputs' rows."""
        existing_keys = list(map(make_class_key, self.info.outputs))
        self.info = replace(
            self.info, classes=classes, shares=[], left_out=dict.fromkeys(auxiliary_classes, 0.0)
        )
        head = _build_zero_head(self.head.in_features, len(self.info.outputs))
        head.to(self.head.weight.device)
        with torch.no_grad():
            for row, name in enumerate(map(make_class_key, self.info.outputs)):
                if name in existing_keys:
                    head.weight[row] = self.head.weight[existing_keys.index(name)]
                    head.bias[row] = self.head.bias[existing_keys.index(name)]
        self.head = head

    def set_outputs(self, outputs: Sequence[int], weights: np.ndarray) -> None:
        """Set the head's rows `outputs` to `weights`, whose last column is the bias."""
        rows = torch.tensor(weights, dtype=torch.float32, device=self.head.bias.device)
        self.head.weight.data[list(outputs)] = rows[:, :-1]
        self.head.bias.data[list(outputs)] = rows[:, -1]

    def interpolate_weights(self, initial: "Network | None", fraction: float) -> "Network":
        """Return the network interpolated from `initial` (0) to this one (1) by `fraction`."""
        if initial is None:
            return self
        interpolated, initial_state = copy.deepcopy(self), initial.state_dict()
        for name, value in interpolated.state_dict().items():
            if value.is_floating_point():
                value.lerp_(initial_state[name], 1 - fraction)
        return interpolated

    def drop_decoder(self) -> None:
        self.decoder, self.info = None, replace(self.info, has_decoder=False, has_cover_maps=False)

    def shift_logits(self, offsets: np.ndarray) -> None:
        self.head.bias.data += torch.tensor(
            offsets, dtype=torch.float32, device=self.head.bias.device
        )

    def save(
        self, path: Path, graph: bytes | None = None, kernel_dtype: torch.dtype = torch.float32
    ) -> None:
        """Write the weights (convolution kernels in `kernel_dtype`) and any 8-bit `graph`."""
        tensors = {
            name: value.to("cpu", kernel_dtype if value.ndim == 4 else value.dtype).contiguous()
            for name, value in self.state_dict().items()
        }
        if graph:
            tensors[GRAPH_TENSOR] = torch.frombuffer(bytearray(graph), dtype=torch.uint8)
        files.write_bytes(path, safetensors.torch.save(tensors, self.info.to_metadata()))

    @classmethod
    def load(cls, path: Path) -> "Network":
        network = cls(read_info(path))
        tensors = safetensors.torch.load_file(path)
        tensors.pop(GRAPH_TENSOR, None)
        try:
            network.load_state_dict(tensors)
        except RuntimeError:
            raise make_corrupt_model_error(path) from None
        return network


def _compute_map_probabilities(logits: Tensor) -> Tensor:
    """Return the softmax of the slope channels of `logits`, and the sigmoid of any others."""
    flattened = logits.flatten(2)
    slopes, cover = flattened[:, :SLOPE_CHANNELS], flattened[:, SLOPE_CHANNELS:]
    exponentials = (
        slopes - slopes.amax(1, keepdim=True)
    ).exp()  # faster than ONNX Runtime's softmax
    return torch.cat(
        [exponentials / exponentials.sum(1, keepdim=True), cover.sigmoid()], 1
    ).reshape_as(logits)


def _build_zero_head(feature_count: int, class_count: int) -> nn.Linear:
    head = nn.Linear(feature_count, max(1, class_count))
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head
