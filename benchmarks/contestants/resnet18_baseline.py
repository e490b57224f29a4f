"""The baseline: ImageNet's ResNet-18 on north-up chips, with standard cross-entropy."""

import geopandas
import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from torchvision.transforms import v2

from benchmarks.contestants.window_loop import SIZE, read_window_chips
from benchmarks.scenes import Scene

_BATCH_SIZE = 32
NORMALISE = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)
_AUGMENT = v2.Compose(
    [
        v2.RandomResizedCrop(SIZE, scale=(0.75, 1)),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.ColorJitter(0.25, 0.25, 0.25),
    ]
)


def run_resnet18_baseline(scene: Scene, label_column: str, test_ids: pd.Index) -> pd.DataFrame:
    """Train on `label_column`, and return predictions for `test_ids` in roofcl's columns."""
    torch.manual_seed(0)
    buildings = geopandas.read_file(scene.footprints).set_index("building")
    buildings = buildings[buildings[label_column].notna() | buildings.index.isin(test_ids)]
    chips = torch.zeros(len(buildings), 3, SIZE, SIZE, dtype=torch.uint8)
    for row, chip in read_window_chips(scene.imagery, buildings):
        chips[row] = torch.from_numpy(chip)
    codes, classes = pd.factorize(buildings[label_column])
    labelled_rows, targets = torch.from_numpy(np.flatnonzero(codes >= 0)), torch.from_numpy(codes)

    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    network.to(memory_format=torch.channels_last)
    step_count = int(np.clip(20 * len(labelled_rows) / _BATCH_SIZE, 150, 900))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 1e-3, total_steps=step_count, pct_start=0.15
    )
    for _ in range(step_count):
        rows = labelled_rows[torch.randint(len(labelled_rows), [_BATCH_SIZE])]
        images = NORMALISE(torch.stack([_AUGMENT(chip) for chip in chips[rows]]))
        F.cross_entropy(network(images), targets[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()

    with torch.no_grad():
        batches = chips[buildings.index.get_indexer(test_ids)].split(_BATCH_SIZE)
        probabilities = torch.cat([network.eval()(NORMALISE(batch)) for batch in batches]).softmax(
            1
        )
    output = pd.DataFrame(probabilities.numpy(), test_ids, [f"roof_p_{name}" for name in classes])
    return output.assign(roof_class=classes[probabilities.argmax(1).numpy()])
