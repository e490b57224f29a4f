"""Ridges and planes with no labels, on the scenes that have `ridges.csv` or `planes.gpkg`.

`ridges.csv` has `building` and `ridge_azimuth`; `planes.gpkg` has `building` and `azimuth`.
"""

import argparse
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import rasterio
from rasterio.transform import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

import roofcl
from benchmarks.scenes import Scene, add_scenes_argument, find_scenes, read_attributes

MAX_BUILDINGS_TO_WARP = 1000  # buildings


def format_ridge_scores(scene: Scene, output: Path) -> str:
    """Format the ridge azimuth errors of `output`. A roof with no ridge counts as incorrect."""
    truth = pd.read_csv(scene.directory / "ridges.csv", index_col="building").ridge_azimuth
    predicted = read_attributes(output).roof_ridge.reindex(truth.index)
    angle_errors = abs((predicted - truth + 90) % 180 - 90)
    return (
        f"of {len(truth):,} ridges, {(angle_errors < 45).mean():.3f} within 45 degrees and "
        f"{predicted.isna().mean():.3f} NULL; median error {angle_errors.median():.1f} degrees"
    )


def format_plane_scores(scene: Scene, output: Path, layer: str) -> str:
    truth = geopandas.read_file(scene.directory / "planes.gpkg")
    predicted = geopandas.read_file(output, layer=layer).to_crs(truth.crs)
    overlap = truth.overlay(predicted[["azimuth", "geometry"]], keep_geom_type=True)
    correct_area = overlap[
        abs((overlap.azimuth_1 - overlap.azimuth_2 + 180) % 360 - 180) < 22.5
    ].area.sum()
    return (
        f"{correct_area / truth.area.sum():.3f} of the roof area has the correct azimuth, or "
        f"{correct_area / overlap.area.sum():.3f} of that inside the footprints; "
        f"{len(predicted) / len(truth):.2f} planes for each true one, "
        f"of {predicted.count_coordinates().mean() - 1:.1f} corners"
    )


def warp_scene(scene: Scene, directory: Path, angle: float, crs: str | None) -> tuple[Path, Path]:
    """Write `scene` to `directory`, rotated anticlockwise by `angle` degrees.

    The imagery is resampled to a north-up grid in `crs`. Returns the imagery and footprint paths.
    """
    (directory / "ortho").mkdir(parents=True)
    footprints = geopandas.read_file(scene.footprints)
    centre = tuple(footprints.total_bounds.reshape(2, 2).mean(axis=0))
    footprints.set_geometry(footprints.rotate(angle, centre)).to_file(directory / "buildings.gpkg")
    for path in scene.imagery.glob("*.tif"):
        with rasterio.open(path) as source:
            pixels, source_crs, (pixel_size, _) = source.read(), source.crs, source.res
            rotated_transform = Affine.rotation(angle, centre) * source.transform
        corners = np.array(
            [rotated_transform * (x, y) for x in (0, source.width) for y in (0, source.height)]
        )
        bounds = *corners.min(axis=0), *corners.max(axis=0)
        size = np.ptp(corners, axis=0) // pixel_size
        grid, width, height = calculate_default_transform(
            source_crs, crs or source_crs, *size, *bounds
        )
        grid_profile = {
            "crs": crs or source_crs,
            "transform": grid,
            "width": width,
            "height": height,
        }
        format_profile = {"count": 3, "dtype": "uint8", "nodata": 0, "tiled": True}
        with rasterio.open(
            directory / "ortho" / path.name, "w", **grid_profile, **format_profile
        ) as destination:
            bands = rasterio.band(destination, [1, 2, 3])
            reproject(
                pixels, bands, rotated_transform, src_crs=source_crs, resampling=Resampling.cubic
            )
    return directory / "ortho", directory / "buildings.gpkg"


def format_ridge_stability(
    scene: Scene, output: Path, turn: float = 0, crs: str | None = None
) -> str:
    """Format how much the ridge azimuths change, net of `turn` degrees, if `scene` is warped."""
    directory = output.parent / f"warped-{turn}"
    warped_output = directory / "roofs.gpkg"
    roofcl.predict(
        *warp_scene(scene, directory, turn, crs), workdir=output.parent, output=warped_output
    )
    change = read_attributes(warped_output).roof_ridge + turn - read_attributes(output).roof_ridge
    angle_errors = abs((change.dropna() + 90) % 180 - 90)
    return (
        f"of {len(angle_errors)} ridges, {(angle_errors <= 3).mean():.3f} within 3 degrees; "
        f"median {angle_errors.median():.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scenes_argument(parser)
    for scene in find_scenes(parser.parse_args().scenes):
        has_ridges, has_planes = (
            (scene.directory / name).exists() for name in ("ridges.csv", "planes.gpkg")
        )
        if not (has_ridges or has_planes):
            continue
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory) / "roofs.gpkg"
            result = roofcl.run(
                scene.imagery, scene.footprints, workdir=directory, output=output, planes=has_planes
            )
            scores = (
                format_plane_scores(scene, output, result.predict.planes)
                if has_planes
                else format_ridge_scores(scene, output)
            )
            print(f"{scene.directory.name}: {scores}", flush=True)
            if len(scene) <= MAX_BUILDINGS_TO_WARP:
                print(f"  rotated by 30 degrees: {format_ridge_stability(scene, output, turn=30)}")
                print(
                    f"  in Web Mercator: {format_ridge_stability(scene, output, crs='EPSG:3857')}"
                )


if __name__ == "__main__":
    main()
