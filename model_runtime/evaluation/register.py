"""Simulates a faulty register from a reference mask, and scores the findings against its faults.

A building is a connected component of the mask, so neighbours that touch count as one.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import shapes
from shapely.affinity import translate

from model_runtime.core.records import Finding
from model_runtime.evaluation.metrics import Bootstrap, MetricResults, build_ratio_metric
from model_runtime.geo.shapes import Shapes

BUILDING_VALUE = 1
MIN_FAULT_AREA_M2 = 50
OMITTED_FRACTION = 0.2
INVENTED_FRACTION = 0.1
"""The number of invented buildings, relative to the real ones of `MIN_FAULT_AREA_M2` or more."""
INVENTED_CLEARANCE_M = 2
PLACEMENT_ATTEMPTS = 20
MIN_TRUNCATED_AREA_M2 = 120
TRUNCATED_LENGTH_FRACTION = 0.35
MIN_OVERLAP = 0.5
"""A finding matches a fault if they share this fraction of the smaller one's area."""


@dataclass(frozen=True)
class Distortion:
    """How a simulated register differs from the roofs, apart from omitted and invented buildings.

    Attributes:
        common_shift_m: The length of one translation of all buildings.
        own_shift_m: The length of each building's translation, in a direction of its own.
        eaves_m: How far the outlines lie inside the roofs.
        truncated_fraction: The fraction of large buildings that are registered without one end.
    """

    common_shift_m: float = 0
    own_shift_m: float = 0
    eaves_m: float = 0
    truncated_fraction: float = 0


DISTORTIONS = {
    "exact": Distortion(),
    "shifted": Distortion(common_shift_m=2),
    "scattered": Distortion(own_shift_m=2),
    "walls": Distortion(eaves_m=0.5),
    "shifted_walls": Distortion(common_shift_m=2, eaves_m=0.5),
    "extensions": Distortion(truncated_fraction=0.15),
}


@dataclass(frozen=True)
class SimulatedRegister:
    """A register and its faults, in metres right and down from the image's corner.

    Attributes:
        outlines: The registered polygons (N,).
        is_invented: Whether each (N,) has no building in the mask.
        omitted: The buildings that the register lacks.
        additions: The parts that truncated buildings lack.
    """

    outlines: Shapes
    is_invented: NDArray[np.bool_]
    omitted: Shapes
    additions: Shapes


def simulate_register(
    mask: NDArray[np.uint8], pixel_size: float, distortion: Distortion, seed: str
) -> SimulatedRegister:
    """Derive a register from a mask (H, W). Equal seeds omit and invent the same buildings."""
    rng = np.random.default_rng(zlib.crc32(seed.encode()))
    buildings = _polygonize_mask(mask == BUILDING_VALUE, pixel_size)
    is_large = shapely.area(buildings) >= MIN_FAULT_AREA_M2
    is_omitted = is_large & (rng.random(len(buildings)) < OMITTED_FRACTION)
    is_copied = is_large & (rng.random(len(buildings)) < INVENTED_FRACTION)
    invented = _place_copies(buildings[is_copied], mask, pixel_size, rng)
    outlines = buildings[~is_omitted]
    is_truncated = rng.random(len(outlines)) < distortion.truncated_fraction
    is_truncated &= shapely.area(outlines) >= MIN_TRUNCATED_AREA_M2
    additions = np.array([_cut_end(outline) for outline in outlines[is_truncated]], object)
    outlines[is_truncated] = shapely.difference(outlines[is_truncated], additions)
    is_invented = np.repeat([False, True], [len(outlines), len(invented)])
    outlines = _distort_outlines(np.concatenate([outlines, invented]), distortion, rng)
    is_kept = ~shapely.is_empty(outlines)
    return SimulatedRegister(
        outlines[is_kept], is_invented[is_kept], buildings[is_omitted], additions
    )


def _polygonize_mask(mask: NDArray[np.bool_], pixel_size: float) -> Shapes:
    polygons = [shapely.geometry.shape(shape) for shape, _ in shapes(mask.view(np.uint8), mask)]
    simplified = shapely.simplify(np.array(polygons, object), 0.75)
    scaled: Shapes = shapely.transform(simplified, lambda xy: xy * pixel_size)
    return scaled


def _place_copies(
    templates: Shapes, mask: NDArray[np.uint8], pixel_size: float, rng: np.random.Generator
) -> Shapes:
    """Move each template to a random position on labelled ground, if one is found."""
    obstacles = list(_polygonize_mask(mask != 0, pixel_size))
    image_size = np.array(mask.shape[::-1]) * pixel_size
    copies = []
    for template in templates:
        low, high = np.reshape(template.bounds, (2, 2))
        for position in rng.random((PLACEMENT_ATTEMPTS, 2)) * (image_size - (high - low)):
            copy = translate(template, *(position - low))
            if not shapely.dwithin(np.array(obstacles), copy, INVENTED_CLEARANCE_M).any():
                copies.append(copy)
                obstacles.append(copy)
                break
    return np.array(copies, object)


def _cut_end(outline: shapely.Polygon) -> shapely.Geometry:
    """Return one end of `outline` along its longer axis."""
    corners = shapely.get_coordinates(outline.oriented_envelope)[:3]
    long_side, short_side = sorted(corners[::2] - corners[1], key=np.linalg.norm, reverse=True)
    length = TRUNCATED_LENGTH_FRACTION
    weights = np.array([(-1, -1), (length, -1), (length, 2), (-1, 2)])
    return outline & shapely.Polygon(corners[1] + weights @ [long_side, short_side])


def _distort_outlines(outlines: Shapes, distortion: Distortion, rng: np.random.Generator) -> Shapes:
    if distortion.eaves_m:
        outlines = shapely.buffer(outlines, -distortion.eaves_m, join_style="mitre")
    angles = rng.uniform(0, 2 * np.pi, len(outlines) + 1)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    shifts = distortion.common_shift_m * directions[0] + distortion.own_shift_m * directions[1:]
    pairs = zip(outlines, shifts, strict=True)
    return np.array([translate(outline, *shift) for outline, shift in pairs], object)


def match_outlines(outlines: Shapes, faults: Shapes) -> NDArray[np.bool_]:
    """Return whether each of `outlines` (N,) matches each of `faults` (M,), as (N, M)."""
    overlaps = shapely.area(shapely.intersection(outlines[:, None], faults))
    smaller_areas = np.minimum.outer(shapely.area(outlines), shapely.area(faults))
    return np.asarray(overlaps >= MIN_OVERLAP * smaller_areas)


def count_outcomes(
    register: SimulatedRegister,
    findings: NDArray[np.str_],
    outlines: Shapes,
    register_rows: NDArray[np.int64],
) -> Counter[str]:
    """Count one image's faults and findings. A finding of the wrong type is wrong.

    Args:
        register: The simulated register.
        findings: The `Finding` of each row of the result, (N,).
        outlines: The rows' polygons (N,), in the coordinates of `register`.
        register_rows: The rows' indices (N,) in `register.outlines`; any value if unregistered.
    """
    omitted_matches = match_outlines(outlines[findings == Finding.UNREGISTERED], register.omitted)
    extensions = outlines[findings == Finding.EXTENDED]
    addition_matches = match_outlines(extensions, register.additions)
    is_omitted_flagged = omitted_matches.any(axis=0)
    is_omitted_flagged |= match_outlines(extensions, register.omitted).any(axis=0)
    missing_rows = register_rows[findings == Finding.MISSING]
    is_right = np.concatenate(
        [
            omitted_matches.any(axis=1),
            addition_matches.any(axis=1),
            register.is_invented[missing_rows],
        ]
    )
    return Counter(
        omitted=len(register.omitted),
        omitted_found=int(omitted_matches.any(axis=0).sum()),
        omitted_flagged=int(is_omitted_flagged.sum()),
        invented=int(register.is_invented.sum()),
        invented_found=int(register.is_invented[np.unique(missing_rows)].sum()),
        additions=len(register.additions),
        additions_found=int(addition_matches.any(axis=0).sum()),
        findings=len(is_right),
        right=int(is_right.sum()),
    )


def score_outcomes(outcomes: Sequence[Counter[str]], image_names: Sequence[str]) -> MetricResults:
    """Pool results of `count_outcomes`. The bootstrap resamples the images in `image_names`."""
    ratios = {
        "omitted_found": ("Omitted, found as unregistered, %", "omitted"),
        "omitted_flagged": ("Omitted, found as that or extended, %", "omitted"),
        "invented_found": ("Invented, found as missing, %", "invented"),
        "additions_found": ("Truncated, found as extended, %", "additions"),
        "right": ("Findings that are right, %", "findings"),
    }
    metrics = {
        key: (
            label,
            build_ratio_metric(
                [counts[key] for counts in outcomes], [counts[total] for counts in outcomes]
            ),
        )
        for key, (label, total) in ratios.items()
    }
    return Bootstrap(image_names).estimate_metrics(metrics)
