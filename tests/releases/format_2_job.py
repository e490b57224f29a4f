"""A job run by the release of format 2. It leaves its files, and that release's results for them.

Only the release's own code may be imported here.
"""

import json
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import geopandas
import numpy as np

import roofcl
from roofcl.rendering.town import render_town
from roofcl.scene.town_files import save_town
from roofcl.train import loop, rendered_start
from tests.labeller.conftest import Client
from tests.making import check, column, sql

assert Path(roofcl.__file__).is_relative_to(sys.argv[1])
rendered_start.public_weights = lambda backbone: None
rendered_start.RECIPE = rendered_start.Recipe(roofs=16, steps=2, batch_size=8)

save_town(render_town(48), Path("town.tif"), Path("town.gpkg"), labelled=0.5)
buildings = geopandas.read_file("town.gpkg")
buildings["made_of"] = np.where(buildings.building % 2, "tin", "tile")
buildings.to_file("town.gpkg", layer="buildings")
roofcl.tile("town.tif", "town.gpkg", size=48)
roofcl.pretrain(weights="none", epochs=1)
roofcl.finetune(task="material", labels="made_of", freeze=True)
roofcl.finetune(labels="roof_type", weights="rendered", epochs=10, self_training=False)
roofcl.predict(task="roof", planes=True)
roofcl.predict(task="material")
check("flat", 3, 4)
check("unclear", 5)
check("slate", 6, task="material")

truth = column("truth", key="fid")
with roofcl.label(task="roof", browser=False) as page:
    client = Client(page)
    client.ask("add-classes", names=sorted(set(truth.values())))
    client.ask("draw", size=20)
    for fid, roof in client.roofs("audit").items():
        client.give(truth[fid], roof)
    client.ask("rename-class", old="gabled", new="saddle")
roofcl.predict(task="roof")
shutil.copy(roofcl.status(task="roof").finetune.model, "shapes.safetensors")
assert sql("roofs.gpkg", "SELECT count(*) FROM buildings_planes")[0][0]

loop.CHECKPOINT_SECONDS = 0
save_checkpoint = loop.save_checkpoint


def save_and_interrupt(*arguments):
    save_checkpoint(*arguments)
    raise KeyboardInterrupt


with mock.patch.object(loop, "save_checkpoint", save_and_interrupt), suppress(KeyboardInterrupt):
    roofcl.pretrain(weights="none", epochs=3, batch_size=16)
assert list(Path("roofcl-work").rglob("*.checkpoint"))

Path("status.json").write_text(json.dumps(asdict(roofcl.status()), default=str))
chips = roofcl.open_chips()
np.savez("chips.npz", pixels=[chips[n] for n in range(48)], fids=chips.fids, sides=chips.sides)
