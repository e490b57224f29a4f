"""Load a model on the appropriate back end for the machine."""

import shutil
import threading
from functools import lru_cache
from pathlib import Path

from roofcl.inference.classifier import Classifier, Outputs
from roofcl.inference.onnx_backend import build_onnx_forward
from roofcl.models.model_file import read_graph, read_model_info
from tiles.batch import ChipBatch


@lru_cache(maxsize=1)
def load_classifier(path: Path, origin: str, device: str, exact: bool) -> Classifier:
    """Return a classifier shared by all threads. `origin` invalidates the cache for a new file."""
    info = read_model_info(path)
    if not exact and _is_cpu(device) and (graph := read_graph(path)):
        return Classifier(info, build_onnx_forward(graph, path))

    from roofcl.inference.torch_backend import build_torch_forward
    from roofcl.models.devices import select_device
    from roofcl.models.network import Network

    forward = build_torch_forward(Network.load(path).to(select_device(device)), exact)
    lock = threading.Lock()

    def forward_with_lock(chips: ChipBatch) -> Outputs:
        with lock:  # torch is multithreaded; the other threads extract chips meanwhile
            return forward(chips)

    return Classifier(info, forward_with_lock, exact)


def _is_cpu(device: str) -> bool:
    if device != "auto":
        return device == "cpu"
    # Querying torch for a GPU takes as long as classifying thousands of roofs.
    if not shutil.which("nvidia-smi"):
        return True
    from roofcl.models.devices import select_device

    return select_device(device).type == "cpu"
