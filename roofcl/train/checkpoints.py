"""Save and load the complete training state as one safetensors file, for resuming."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.optim import Optimizer

from roofcl.errors import RoofclError
from roofcl.workspace import files

_OPTIMISER_PREFIX = "optimiser."


@dataclass
class History:
    step: int = 0
    seconds: float = 0.0
    rounds: list[dict[str, float]] = field(default_factory=list)
    scaler: dict[str, float] = field(default_factory=dict)  # gradient scaler state, for float16


def save_checkpoint(path: Path, module: nn.Module, optimiser: Optimizer, history: History) -> None:
    tensors = dict(module.state_dict())
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{_OPTIMISER_PREFIX}{index}.{name}": value for name, value in state.items()}
    # Clone, since safetensors rejects tensors that two modules share.
    tensors = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    files.write_bytes(
        path, safetensors.torch.save(tensors, {"history": json.dumps(asdict(history))})
    )


def load_checkpoint(path: Path, module: nn.Module, optimiser: Optimizer) -> History:
    try:
        with safe_open(path, "pt") as file:
            history = History(**json.loads(file.metadata()["history"]))
        # No mmap: the optimiser would keep the file mapped, and Windows could not replace it.
        tensors = safetensors.torch.load(path.read_bytes())
        state: dict[int, dict] = {}
        for key in [key for key in tensors if key.startswith(_OPTIMISER_PREFIX)]:
            _, index_text, name = key.split(".")
            state.setdefault(int(index_text), {})[name] = tensors.pop(key)
        module.load_state_dict(tensors)
    except (SafetensorError, KeyError, TypeError, RuntimeError):
        raise RoofclError(f"{path} is corrupt. Delete it to restart this training run.") from None
    # The fused optimiser requires its state to have the memory layout of the parameters.
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    for index, values in state.items():
        for name in values.keys() - {"step"}:
            values[name] = parameters[index].detach().clone().copy_(values[name])
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return history
