"""The weights that ship in the package. Using them requires neither torch nor network access."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from roofcl.models.model_file import GRAPH_TENSOR, Architecture, ModelInfo, read_info
from roofcl.shapes import get_global_priors
from roofcl.workspace import files
from tiles.framing import ChipSpec

SHIPPED_WEIGHTS = Path(__file__).with_name("roofnet.safetensors")
_TEMPERATURE = 1.2  # the network is overconfident on real roofs, having seen only rendered ones
_HEAD_TENSORS = "head.weight", "head.bias"


def has_shipped_weights(architecture: Architecture, spec: ChipSpec) -> bool:
    """Return True if the package has weights for `architecture` and chips of `spec`."""
    return (architecture, spec) == (Architecture(), ChipSpec())


def describe_zero_shot_model(classes: list[str]) -> ModelInfo:
    """Return the metadata of the shipped weights as a model of the shapes in `classes`.

    Its class priors are the global ones, which are re-estimated for every scene.
    """
    shipped = read_info(SHIPPED_WEIGHTS)
    info = replace(
        shipped,
        origin=files.compute_digest(shipped.origin, classes),
        classes=classes,
        left_out={name: 0.0 for name in shipped.outputs if name not in classes},
        scene_hashes=[],
        temperature=_TEMPERATURE,
    )
    return info.with_priors(get_global_priors(info.outputs))


def read_shipped_tensors(outputs: list[str]) -> dict[str, np.ndarray]:
    """Return the shipped tensors and 8-bit graph, with their logits in the order of `outputs`."""
    import onnx

    order = list(map(read_info(SHIPPED_WEIGHTS).outputs.index, outputs))
    tensors = safetensors.numpy.load_file(SHIPPED_WEIGHTS)
    graph = onnx.load_from_string(tensors[GRAPH_TENSOR].tobytes())
    initializers = {tensor.name: tensor for tensor in graph.graph.initializer}
    for name in _HEAD_TENSORS:
        tensors[name] = tensors[name][order]
        initializers[name].CopyFrom(onnx.numpy_helper.from_array(tensors[name], name))
    return tensors | {GRAPH_TENSOR: np.frombuffer(graph.SerializeToString(), np.uint8)}


def write_model(path: Path, tensors: dict[str, np.ndarray], info: ModelInfo) -> None:
    """Write a model file of `tensors` and `info` to `path`."""
    files.write_bytes(path, safetensors.numpy.save(tensors, info.to_metadata()))
