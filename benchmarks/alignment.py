"""The alignment table: one model on each scene's footprints, original and shifted by 3 to 8 m."""

import argparse
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely

import roofcl
from benchmarks.scenes import Scene, add_scenes_argument, find_scenes, read_attributes
from footprints.columns import SHIFTS

COLUMNS = [
    "Scene",
    "As they are: moved",
    "keep their class",
    "Drifted: keep their class",
    "with `--no-align`",
    "error, m: median, 90%",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scenes_argument(parser)
    parser.add_argument("--model", type=Path, required=True)
    arguments = parser.parse_args()
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for scene in find_scenes(arguments.scenes):
        print("| " + " | ".join(measure_alignment(scene, arguments.model)) + " |", flush=True)


def measure_alignment(scene: Scene, model: Path) -> list[str]:
    footprints = geopandas.read_file(scene.footprints, layer=0, columns=["building"])
    footprints = footprints.to_crs(footprints.estimate_utm_crs())
    offsets = generate_offsets(footprints)
    drifted = footprints.set_geometry(translate_polygons(footprints.geometry.to_numpy(), offsets))
    aligned, unaligned, drifted_aligned, drifted_unaligned = (
        predict(scene, layer.set_crs(footprints.crs), model, align)
        for layer in (footprints, drifted)
        for align in (True, False)
    )
    shifts = [output[list(SHIFTS)].to_numpy() for output in (aligned, drifted_aligned)]
    errors = np.nanpercentile(np.hypot(*(shifts[1] + offsets - shifts[0]).T), [50, 90])
    return [
        scene.directory.name,
        f"{(np.hypot(*shifts[0].T) > 0).sum():,} of {len(aligned):,}",
        *(
            f"{compute_class_agreement(*pair):.3f}"
            for pair in (
                (unaligned, aligned),
                (aligned, drifted_aligned),
                (unaligned, drifted_unaligned),
            )
        ),
        "{:.1f}, {:.1f}".format(*errors),
    ]


def generate_offsets(footprints: geopandas.GeoDataFrame) -> np.ndarray:
    """Return a synthetic offset (n, 2) in metres for each of `footprints`.

    Its length grows from 3 m in the west to 8 m in the east, and its direction rotates by 90
    degrees from south to north.
    """
    centres = shapely.get_coordinates(footprints.centroid)
    east, north = ((centres - centres.min(axis=0)) / np.ptp(centres, axis=0)).T
    angles = np.pi / 2 * north
    return (3 + 5 * east[:, None]) * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def translate_polygons(polygons: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    points, polygon_indices = shapely.get_coordinates(polygons, return_index=True)
    return shapely.set_coordinates(polygons.copy(), points + offsets[polygon_indices])


def predict(
    scene: Scene, footprints: geopandas.GeoDataFrame, model: Path, align: bool
) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "roofs.gpkg")
        roofcl.predict(
            scene.imagery, footprints, model=model, align=align, workdir=scratch, output=output
        )
        return read_attributes(output)


def compute_class_agreement(before: pd.DataFrame, after: pd.DataFrame) -> float:
    """Return the fraction of the buildings classified in `before` whose class `after` keeps."""
    classes = before["roof_class"].dropna()
    return (after["roof_class"][classes.index] == classes).mean()


if __name__ == "__main__":
    main()
