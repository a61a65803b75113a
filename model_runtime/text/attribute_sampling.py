"""Random attributes, which cover every combination that post-processing can produce."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from numpy.random import Generator

from model_runtime.core.attributes import COUNT_BINS, POSITIONS, ChangeAttributes
from model_runtime.core.change_classes import (
    CONTEXT_TAGS,
    GROUND_COVERS,
    LAND_COVERS,
    PARTIAL_TAG,
    ROAD_TAGS,
    VEGETATION_COVERS,
)
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.records import Kind, Size

KIND_PROBABILITIES = {
    Kind.BUILT: 0.3,
    Kind.REMOVED: 0.2,
    Kind.REPLACED: 0.22,
    Kind.ROAD: 0.05,
    Kind.LAND_COVER: 0.23,
}
ROAD_BUILT_PROBABILITIES = {Kind.BUILT: 0.8, Kind.REMOVED: 0.3, Kind.REPLACED: 0.5, Kind.ROAD: 0.5}
"""The probability that a changed road was built and not removed, by kind of change."""
MAJOR_GROUND_PROBABILITY = 0.12
"""The probability that new water or stripped vegetation accompanies buildings or a road."""

Item = TypeVar("Item")


def sample_attributes(rng: Generator, classes: ClassSchema) -> ChangeAttributes:
    """Draw random attributes of a changed tile, for a model with these `classes`."""
    kinds = list(KIND_PROBABILITIES)
    kind = kinds[rng.choice(len(kinds), p=list(KIND_PROBABILITIES.values()))]
    if kind is Kind.LAND_COVER:
        return _sample_ground_change(rng) if classes.covers else _sample_cover_tags(rng)
    attributes = _sample_objects(rng, kind)
    if not classes.covers:
        return attributes
    if kind is not Kind.ROAD and rng.random() < 0.35:
        attributes = replace(attributes, tags=attributes.tags | {PARTIAL_TAG})
    if attributes.is_part_of_large_building:
        attributes = replace(attributes, is_count_exact=True)
    if rng.random() < MAJOR_GROUND_PROBABILITY:
        return attributes.add_major_ground_change(_sample_major_ground_tags(rng))
    return attributes


def _choose_item(rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def _sample_position(rng: Generator) -> str | None:
    return _choose_item(rng, POSITIONS) if rng.random() < 0.7 else None


def _sample_objects(rng: Generator, kind: Kind) -> ChangeAttributes:
    tags = {tag for tag in CONTEXT_TAGS if rng.random() < 0.25}
    if kind is Kind.ROAD or rng.random() < 0.35:
        tags.add(ROAD_TAGS[rng.random() >= ROAD_BUILT_PROBABILITIES[kind]])
    if kind is Kind.ROAD:
        return ChangeAttributes(tags=frozenset(tags))
    # Single buildings have the most forms, so they are drawn twice as often.
    counts = (1, *COUNT_BINS[1:])
    return ChangeAttributes(
        appeared=0 if kind is Kind.REMOVED else _choose_item(rng, counts),
        removed=0 if kind is Kind.BUILT else _choose_item(rng, counts),
        position=_sample_position(rng),
        has_large_building=rng.random() < 0.3,
        tags=frozenset(tags),
        is_count_exact=rng.random() < 0.75,
    )


def _sample_named_covers(rng: Generator, covers: Sequence[str]) -> set[str]:
    before, after = rng.choice(covers, 2, replace=False)
    return {tag for tag in (f"was_{before}", f"now_{after}") if rng.random() < 0.65}


def _sample_cover_tags(rng: Generator) -> ChangeAttributes:
    tags = _sample_named_covers(rng, LAND_COVERS)
    return ChangeAttributes(
        tags=frozenset({"cleared"} if not tags and rng.random() < 0.5 else tags)
    )


def _sample_ground_change(rng: Generator) -> ChangeAttributes:
    tags = _sample_named_covers(rng, list(GROUND_COVERS)) | {_choose_item(rng, list(Size)).value}
    return ChangeAttributes(position=_sample_position(rng), tags=frozenset(tags))


def _sample_major_ground_tags(rng: Generator) -> frozenset[str]:
    if rng.random() < 0.5:
        tags = {f"was_{_choose_item(rng, VEGETATION_COVERS)}", "now_bare"}
    else:
        dry_covers = [cover for cover in GROUND_COVERS if cover != "water"]
        tags = {"now_water"}
        if rng.random() < 0.65:
            tags.add(f"was_{_choose_item(rng, dry_covers)}")
    return frozenset(tags | {_choose_item(rng, list(Size)[1:]).value})
