"""Random building components. Lengths are in metres."""

import math
from dataclasses import replace

from numpy.random import Generator

from roofcl.rendering.plans.wings import RIGHT_ANGLE, Roof, Wing
from roofcl.rendering.random import sample_log_uniform, sample_sign


def sample_wing(shape: str, length: float, width: float, eaves: float, rng: Generator) -> Wing:
    """Return a wing of about `length` by `width`, with slopes and proportions to suit `shape`."""
    uniform = rng.uniform
    slope = math.tan(math.radians(uniform(12, 28) if rng.random() < 0.38 else uniform(28, 55)))
    steepness, ridge_shift = uniform(0.9, 1.4), rng.normal(0, 0.02)
    match shape:
        case "flat":
            slope = 0.0
        case "skillion":
            slope = uniform(0.1, 0.35)
        case "gabled" if rng.random() < 0.2:
            ridge_shift = uniform(-0.4, 0.4)
        case "hipped":  # steep enough at the ends to leave a ridge
            length = max(length, 1.05 * width)
            steepness = uniform(1.3, 2.6) if rng.random() < 0.25 else uniform(0.9, 1.2)
            steepness = max(steepness, width / (length * uniform(0.72, 0.94)))
        case "half-hipped":
            slope, length = uniform(0.6, 1.25), max(length, 0.9 * width)
            steepness = uniform(0.9, 1.6)
        case "pyramidal":
            length = width * (uniform(1, 1.07) if rng.random() < 0.85 else uniform(1.07, 1.25))
        case "mansard":
            width, length = max(width, 8), max(length, width, 8)
            slope, steepness = uniform(0.2, 0.5), uniform(1, 1.2)
    wing = Wing(shape, length, width, eaves, slope, break_fraction=uniform(0.35, 0.7))
    return replace(wing, ridge_shift=ridge_shift, hip_steepness=steepness)


def attach_wing(main: Wing, wing: Wing, side: int, offset: float, gap: float = -0.15) -> Wing:
    """Return `wing` with its long wall against `side` (0 to 3) of `main`.

    `offset` is its position along that side; at -1 and 1 it is flush with an end.
    """
    sign = 1 if side % 2 else -1
    if side < 2:
        along = offset * abs(main.length - wing.length) / 2
        x, y = main.to_world(along, sign * ((main.width + wing.width) / 2 + gap))
    else:
        across = offset * abs(main.width - wing.length) / 2
        x, y = main.to_world(sign * ((main.length + wing.width) / 2 + gap), across)
    return replace(wing, x=x, y=y, angle=main.angle + RIGHT_ANGLE * (side >= 2))


def sample_cross_wing(main: Wing, rng: Generator) -> Wing:
    """Return a perpendicular wing that forms an L or a T with `main`."""
    width = min(main.width * rng.uniform(0.4, 1), main.length * 0.6)
    protrusion = main.width * sample_log_uniform(0.1, 0.9, rng)
    # A gabled wing ends at the main ridge. A hipped wing extends into the main roof's far face.
    overlap = main.width * (1 if main.shape in ("hipped", "mansard", "flat") else 0.5)
    along = sample_wall_offset(rng) * (main.length - width) / 2
    across = sample_sign(rng) * (main.width + protrusion - overlap) / 2
    wing = main.copy_at(along, across, RIGHT_ANGLE, length=overlap + protrusion, width=width)
    if main.shape == "half-hipped" and rng.random() < 0.6:
        wing = replace(wing, shape="gabled")
    return replace(wing, hip_steepness=1.0)


def sample_courtyard_roof(main: Wing, depth: float, arm_count: int, rng: Generator) -> Roof:
    """Return `main` continued by `arm_count` (1 to 3) more wings: an L, a U or a ring."""
    bend_angle = rng.uniform(-0.9, 0.3) if arm_count < 3 and rng.random() < 0.3 else 0.0
    end_offset, arm_offset = (main.length - main.width) / 2, (depth - main.width) / 2
    mitres = (True, arm_count == 3)
    roof = [replace(main, mitres=(arm_count > 1, True))]
    for sign in (1, -1)[:arm_count]:
        along, across = (
            sign * (end_offset - arm_offset * math.sin(bend_angle)),
            arm_offset * math.cos(bend_angle),
        )
        rotation = RIGHT_ANGLE + sign * bend_angle
        roof.append(main.copy_at(along, across, rotation, length=depth, mitres=mitres))
    return [*roof, main.copy_at(0, 2 * arm_offset, mitres=mitres)] if arm_count == 3 else roof


def sample_stepped_wing(main: Wing, rng: Generator) -> Wing:
    """Return a narrower wing that continues the roof beyond one end of `main`."""
    width, protrusion = main.width * rng.uniform(0.5, 0.9), main.width * rng.uniform(0.15, 0.7)
    along = sample_sign(rng) * (main.length + protrusion - main.width) / 2
    across = sample_wall_offset(rng) * (main.width - width) / 2 * rng.choice([1, 1, 1.8])
    return main.copy_at(along, across, length=main.width + protrusion, width=width)


def sample_extension(main: Wing, rng: Generator) -> Wing:
    """Return a lower wing attached to one end of `main`."""
    length, width = main.length * rng.uniform(0.25, 0.7), main.width * rng.uniform(0.6, 1)
    along = sample_sign(rng) * (main.length + length - 0.3) / 2
    across = sample_wall_offset(rng) * (main.width - width) / 2
    eaves = max(1.8, main.eaves - rng.uniform(0.3, 2.5))
    return main.copy_at(along, across, length=length, width=width, eaves=eaves)


def sample_lean_to(main: Wing, rng: Generator) -> Wing:
    """Return a garage or porch against one wall of `main`."""
    depth, span = main.width * rng.uniform(0.15, 0.45), main.width * rng.uniform(0.25, 0.8)
    shape = "flat" if rng.random() < 0.6 else "skillion"
    wing = sample_wing(shape, span, depth, rng.uniform(1.8, 2.6), rng)
    return attach_wing(main, wing, int(rng.integers(4)), sample_wall_offset(rng))


def sample_side_wing(main: Wing, rng: Generator) -> Wing:
    """Return a higher or lower wing beside `main`, with the same shape and slope."""
    span, depth = main.width * rng.uniform(0.35, 1), main.width * rng.uniform(0.2, 0.8)
    wing = Wing(main.shape, span, depth, max(2.2, main.eaves + rng.normal(-0.8, 3)), main.slope)
    return attach_wing(main, wing, int(rng.integers(4)), sample_wall_offset(rng))


def replace_roof_shape(wing: Wing, shape: str, rng: Generator) -> Wing:
    """Return a wing with the plan of `wing` and a roof of `shape`, its ridge on the long axis."""
    width, length = sorted((wing.length, wing.width))
    angle = wing.angle + RIGHT_ANGLE * (wing.length < wing.width)
    return replace(
        sample_wing(shape, length, width, wing.eaves, rng), x=wing.x, y=wing.y, angle=angle
    )


def randomise_gambrel(wing: Wing, rng: Generator) -> Wing:
    """Return `wing`, randomly converted to a gambrel if it is gabled.

    A gambrel has a break in each face, and its class is gabled.
    """
    return (
        replace(wing, shape="gambrel") if wing.shape == "gabled" and rng.random() < 0.06 else wing
    )


def randomise_skew(wing: Wing, probability: float, rng: Generator) -> Wing:
    """Return `wing`, with its end walls skewed with `probability`, but never crossing."""
    if wing.shape not in ("flat", "skillion", "gabled") or rng.random() > probability:
        return wing
    max_skew = min(1.0, 0.8 * wing.length / wing.width)
    start_skew, end_skew = (rng.normal(0, 0.3, 2) * max_skew).clip(-max_skew, max_skew).tolist()
    return replace(wing, skews=(start_skew, end_skew if rng.random() < 0.6 else start_skew))


def sample_wall_offset(rng: Generator) -> float:
    """Return an offset from -1 to 1, most often exactly -1 or 1, as walls are usually flush."""
    return min(1.0, max(-1.0, rng.uniform(-2.5, 2.5)))
