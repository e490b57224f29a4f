"""ONNX export: in float32 for other programs, and in int8 for roofcl's own prediction."""

import io
import json
import logging
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from roofcl import __version__, progress
from roofcl.errors import RoofclError
from roofcl.inference.classifier import (
    TIE_BREAK_WEIGHT,
    compute_membership_matrix,
    compute_probabilities,
)
from roofcl.inference.onnx_backend import build_onnx_forward, get_graph_inputs, import_runtime
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.models.model_file import SCATTERING, SLOPE_CHANNELS
from roofcl.models.network import Network
from tiles.batch import ChipBatch

PRODUCER = "roofcl export"
# The maximum mean total variation distance from quantisation. 0.03 is typical on a hard scene.
_MAX_QUANTISATION_ERROR = 0.06


class _CalibratedNetwork(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.log_shares = torch.tensor(network.info.output_priors).log()
        self.memberships = torch.tensor(
            compute_membership_matrix(network.info), dtype=torch.float32
        )

    def forward(self, chips: Tensor, sides: Tensor) -> tuple[Tensor, ...]:
        """Return the same probabilities as `classifier.compute_probabilities`, and any maps."""
        info = self.network.info
        logits, _, *maps = self.network(chips, sides)
        if info.has_cover_maps:
            maps = [maps[0][:, :SLOPE_CHANNELS], maps[0][:, SLOPE_CHANNELS:]]
        scaled = (logits + self.log_shares) / info.temperature
        class_softmax = scaled[:, : len(info.classes)].softmax(1)
        mapped_softmax = scaled.softmax(1) @ self.memberships
        return (1 - TIE_BREAK_WEIGHT) * mapped_softmax + TIE_BREAK_WEIGHT * class_softmax, *maps


def export_float_graph(network: Network) -> bytes:
    """Return a graph from `chips` and `sides` to calibrated `probabilities`.

    It also outputs `planes` and `cover` if `network` predicts them.
    """
    info = network.info
    outputs = {"probabilities": True, "planes": info.has_decoder, "cover": info.has_cover_maps}
    graph = _trace_graph(_CalibratedNetwork(network), network, list(filter(outputs.get, outputs)))
    graph.producer_name, graph.producer_version = PRODUCER, __version__
    metadata = {"classes": info.classes, "shares": info.shares, "chip": asdict(info.spec)}
    onnx.helper.set_model_props(
        graph, {name: json.dumps(value) for name, value in metadata.items()}
    )
    return graph.SerializeToString()


def export_quantised_graph(network: Network, chips: ChipBatch) -> bytes | None:
    """Return the graph of `network` with 8-bit convolutions, or None if it cannot be quantised.

    Also return None if quantisation changes the probabilities of `chips` by more than
    `_MAX_QUANTISATION_ERROR`.
    """
    is_convolutional = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    if not is_convolutional or network.info.architecture.backbone == SCATTERING:
        return None
    import_runtime()
    outputs = ["logits", "features", *(["maps"] if network.info.has_decoder else [])]
    try:
        quantised = _quantise_graph(_trace_graph(network, network, outputs), chips)
        int8_logits, *_ = build_onnx_forward(quantised, Path())(chips)
    except Exception as error:  # no common base exception, and a failure must not lose the model
        progress.log_message(
            f"8-bit quantisation failed, so prediction is slower ({error!r:.200})."
        )
        return None
    float_logits, *_ = build_torch_forward(network, exact=True)(chips)
    differences = abs(
        compute_probabilities(network.info, float_logits)
        - compute_probabilities(network.info, int8_logits)
    )
    return quantised if differences.sum(axis=1).mean() / 2 <= _MAX_QUANTISATION_ERROR else None


def _quantise_graph(graph: onnx.ModelProto, chips: ChipBatch) -> bytes:
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = (
            get_graph_inputs(chips.take(slice(at, None, 16)))
            for at in range(0, min(16, len(chips)), 2)
        )

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    node_pattern = re.compile(r"/(backbone|decoder|conv1|act1|maxpool|layer\d)/")
    node_names = [node.name for node in graph.graph.node if node_pattern.search(node.name)]
    with tempfile.TemporaryDirectory() as directory, _suppress_warnings():
        path = Path(directory) / "int8.onnx"
        # Seven-bit weights, since eight overflow on x86 processors that lack VNNI.
        quantization.quantize_static(
            graph,
            path,
            Samples(),
            nodes_to_quantize=node_names,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return path.read_bytes()


def _trace_graph(module: nn.Module, network: Network, outputs: list[str]) -> onnx.ModelProto:
    size, buffer = network.info.spec.size, io.BytesIO()
    example = torch.zeros(2, size, size, 4, dtype=torch.uint8), torch.ones(2, 2)
    try:
        with _suppress_warnings():
            torch.onnx.export(
                module.cpu().eval(),
                example,
                buffer,  # type: ignore[arg-type]
                input_names=["chips", "sides"],
                output_names=outputs,
                dynamic_axes={name: {0: "buildings"} for name in ["chips", "sides", *outputs]},
                opset_version=17,
                dynamo=False,  # tracing takes a twentieth of the time
            )
    except RuntimeError as error:
        backbone = network.info.architecture.backbone
        cause = str(error).splitlines()[0]
        raise RoofclError(f"torch cannot export {backbone} to ONNX: {cause}") from error
    return onnx.load_from_string(buffer.getvalue())


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    previous_level = logging.root.manager.disable
    null_handler = logging.NullHandler()
    logging.disable(logging.WARNING)
    logging.root.addHandler(null_handler)  # stops the quantiser configuring the root logger
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(null_handler)
        logging.disable(previous_level)
