"""Run a network in torch, on any device."""

import torch

from roofcl.inference.classifier import Forward, Outputs
from roofcl.models.devices import has_bfloat16
from roofcl.models.network import Network
from tiles.batch import ChipBatch


def build_torch_forward(network: Network, exact: bool = False) -> Forward:
    """Return a function from chips to the outputs of `network`, as NumPy arrays."""
    device = network.head.weight.device
    batch_size = 48 if device.type == "cpu" else 512

    def forward(chips: ChipBatch) -> Outputs:
        network.eval()
        batches = zip(
            *(torch.tensor(array).split(batch_size) for array in (chips.pixels, chips.sides)),
            strict=True,
        )
        use_bfloat16 = has_bfloat16(device) and not exact
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
            outputs = [network(pixels.to(device), sides.to(device)) for pixels, sides in batches]
        return tuple(torch.cat(parts).float().cpu().numpy() for parts in zip(*outputs, strict=True))

    return forward
