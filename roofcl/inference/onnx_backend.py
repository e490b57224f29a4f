"""Run a network's ONNX graph."""

import os
from pathlib import Path
from types import ModuleType

import numpy as np

from roofcl.inference.classifier import Forward, Outputs
from roofcl.models.model_file import make_corrupt_model_error
from tiles.batch import ChipBatch

_BATCH_SIZE = 8  # small enough for the activations to stay in a core's cache


def import_runtime() -> ModuleType:
    """Import ONNX Runtime with telemetry disabled."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def get_graph_inputs(chips: ChipBatch) -> dict[str, np.ndarray]:
    return {"chips": chips.pixels, "sides": chips.sides}


def build_onnx_forward(graph: bytes, source: Path) -> Forward:
    """Return a single-threaded forward function, so that each thread can process its own cells."""
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise make_corrupt_model_error(source) from error

    def forward(chips: ChipBatch) -> Outputs:
        outputs = [
            session.run(None, get_graph_inputs(chips.take(slice(start, start + _BATCH_SIZE))))
            for start in range(0, len(chips), _BATCH_SIZE)
        ]
        return tuple(map(np.concatenate, zip(*outputs, strict=True)))

    return forward
