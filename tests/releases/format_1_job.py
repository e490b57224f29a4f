"""A small job, run by a released roofcl. It leaves its files, and what that release made of them.

Only the release's own code may be imported here.
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

import roofcl
from roofcl.rendering.town import render_town
from roofcl.scene.town_files import save_town


def check(path, text, buildings):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
            db.create_function(f"ST_{name}", 1, lambda blob: 0)
        query = "UPDATE buildings SET roof_checked = ? WHERE building = ?"
        db.executemany(query, [(text, building) for building in buildings])


assert Path(roofcl.__file__).is_relative_to(sys.argv[1])
save_town(render_town(40), Path("town.tif"), Path("town.gpkg"), labelled=0.8)
roofcl.tile("town.tif", "town.gpkg", size=48)
shapes = roofcl.finetune(shapes="flat,gabled,hipped,many", weights="none", epochs=1).model
shutil.copytree("roofcl-work", "shapes-work")
roofcl.predict("town.tif", "town.gpkg", output="shapes.gpkg", workdir="other", model=shapes)
shapes.rename("shapes.safetensors")
roofcl.pretrain(weights="none", epochs=1)
roofcl.finetune(labels="roof_type", classes="pyramidal=hipped", epochs=12, rendered_roofs=False)

roofcl.predict(output="deleted.gpkg")
check("deleted.gpkg", "flat", [9])
roofcl.predict()
Path("deleted.gpkg").unlink()
check("roofs.gpkg", "dome", [3, 4])
check("roofs.gpkg", "unclear", [5])
roofcl.predict()
check("roofs.gpkg", "dome", [6])  # which the workspace has not seen

Path("status.json").write_text(json.dumps(asdict(roofcl.status()), default=str))
chips = roofcl.open_chips()
np.savez("chips.npz", pixels=[chips[n] for n in range(40)], fids=chips.fids, sides=chips.sides)
