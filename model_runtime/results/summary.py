"""The summary of a finished run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from model_runtime.core.formatting import format_count
from model_runtime.core.records import Change, Status
from model_runtime.geo.grid import describe_ground_size
from model_runtime.geo.mosaic import Mosaic
from model_runtime.geo.sheets import Skipped
from model_runtime.geo.stack import RasterStack
from model_runtime.results.alignment import describe_stored_alignment
from model_runtime.results.layer import ResultLayer
from model_runtime.results.metadata import RunMetadata
from model_runtime.results.output import Output
from model_runtime.results.overlaps import can_have_duplicates, deduplicate_footprints
from model_runtime.results.schema import DATE_FIELDS, OFFSET_FIELDS, PAIR_FIELD


@dataclass(frozen=True)
class IntervalTotals:
    """The changed tiles and the buildings of a series that have the same two ISO dates."""

    date_from: str
    date_to: str
    changed: int
    appeared: int | None
    removed: int | None

    def __str__(self) -> str:
        """Return the totals as the command prints them."""
        text = f"{self.date_from} to {self.date_to}: {format_count(self.changed, 'changed tile')}"
        if self.appeared is None:
            return text
        return f"{text}, {self.appeared} appeared, {self.removed} removed"


@dataclass(frozen=True)
class Summary:
    """The totals of a result. Field names are also Processing outputs.

    Attributes:
        output: The file with the tiles.
        footprints_output: The file with the footprints, which for a GeoPackage is `output`.
        changed: The number of changed tiles. None for scenes.
        obscured: The number of tiles that cloud or smoke leaves too little of to judge.
        misaligned: The number of tiles whose dates plainly disagree at every offset.
        appeared: The number of new buildings. None without footprints.
        removed: The number of removed buildings. None without footprints.
        footprint_counts: The number of footprints of each of the model's mask classes.
        skipped: The files of directories or of a VRT that were left out, wholly or in part.
        alignment: Sentences on the offsets between the dates, if they were measured.
        assumptions: Sentences on what was assumed about the inputs, such as bands and map units.
        intervals: The totals of each interval of a series in which a tile changed.
    """

    output: str
    footprints_output: str | None
    tiles: int
    changed: int | None
    unsure: int
    obscured: int
    misaligned: int
    no_data: int
    unreadable: int
    appeared: int | None
    removed: int | None
    footprint_counts: dict[str, int]
    device: str
    pairs: int
    skipped: list[Skipped]
    alignment: str
    assumptions: list[str]
    intervals: list[IntervalTotals] = field(default_factory=list)

    def __str__(self) -> str:
        """Return the summary as the command prints it."""
        tile_counts = {
            "changed": self.changed,
            "unsure": self.unsure,
            "obscured": self.obscured,
            "misaligned": self.misaligned,
            "without data": self.no_data,
            "unreadable": self.unreadable,
        }
        main_label = "unsure" if self.changed is None else "changed"
        totals = _format_counts(
            {label: count for label, count in tile_counts.items() if count or label == main_label}
        )
        tiles = format_count(self.tiles, "tile")
        if self.pairs > 1:
            tiles += f" of {self.pairs} pairs"
        lines = [f"Described {tiles} on {self.device} ({totals}): {self.output}"]
        if self.footprints_output:
            label = "Buildings" if self.footprint_counts.keys() <= set(Change) else "Footprints"
            totals = _format_counts(self.footprint_counts)
            lines.append(f"{label} ({totals}): {self.footprints_output}")
        lines += map(str, self.intervals)
        if self.alignment:
            lines.append(self.alignment)
        lines += self.assumptions
        lines += [f"Left out: {skipped_file}" for skipped_file in self.skipped]
        return "\n".join(lines)


def _format_counts(counts: Mapping[str, int | None]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items())


def create_summary(output: Output, metadata: RunMetadata, stacks: Sequence[RasterStack]) -> Summary:
    """Count the stored tiles and footprints, including those from before a resume."""
    field_names = output.tiles.read_field_names() & {
        "tile_id",
        "status",
        "changed",
        PAIR_FIELD,
        *OFFSET_FIELDS,
    }
    tiles = output.tiles.read(columns=sorted(field_names), read_geometry=False).columns
    # The rows of one tile of a series agree in their status, and in whether they are changed.
    first_rows = np.unique(tiles["tile_id"].data, return_index=True)[1]
    tiles = {name: column[first_rows] for name, column in tiles.items()}
    status_counts = Counter(tiles["status"].tolist())
    skipped = list(metadata.skipped)
    if PAIR_FIELD in tiles:
        unreadable = Counter(tiles[PAIR_FIELD][tiles["status"] == Status.UNREADABLE].tolist())
        for name, count in unreadable.items():
            skipped.append(Skipped(name, f"{format_count(count, 'tile')} cannot be read."))
    if status_counts[Status.UNREADABLE]:
        reason = "This source of a VRT is missing or damaged, so its tiles are unreadable."
        skipped += [Skipped(name, reason) for s in stacks for name in s.list_unreadable_sources()]
    footprint_counts = _count_footprints(output.footprints, metadata) if output.footprints else {}
    return Summary(
        output=str(output.path),
        footprints_output=str(output.footprints_path) if output.footprints else None,
        tiles=status_counts.total(),
        changed=int(tiles["changed"].filled(0).sum()) if "changed" in tiles else None,
        unsure=status_counts[Status.UNSURE],
        obscured=status_counts[Status.OBSCURED],
        misaligned=status_counts[Status.MISALIGNED],
        no_data=status_counts[Status.NO_DATA],
        unreadable=status_counts[Status.UNREADABLE],
        appeared=footprint_counts.get(Change.APPEARED, 0) if output.footprints else None,
        removed=footprint_counts.get(Change.REMOVED, 0) if output.footprints else None,
        footprint_counts=footprint_counts,
        device=metadata.device,
        pairs=len(stacks),
        skipped=skipped,
        alignment=describe_stored_alignment(tiles, metadata.job.stacks),
        assumptions=describe_assumptions(stacks),
        intervals=_count_intervals(output) if metadata.dates else [],
    )


def _count_intervals(output: Output) -> list[IntervalTotals]:
    def count_rows(layer: ResultLayer, field_name: str) -> Counter[tuple[object, ...]]:
        names = [*DATE_FIELDS, field_name]
        columns = layer.read(columns=names, read_geometry=False).columns
        return Counter(zip(*(columns[name].tolist() for name in names), strict=True))

    tile_counts = count_rows(output.tiles, "changed")
    building_counts = count_rows(output.footprints, "change") if output.footprints else None
    totals = []
    for start, end, is_changed in sorted(key for key in tile_counts if key[2]):
        appeared, removed = (
            None if building_counts is None else building_counts[start, end, change]
            for change in Change
        )
        changed = tile_counts[start, end, is_changed]
        totals.append(IntervalTotals(str(start), str(end), changed, appeared, removed))
    return totals


def _count_footprints(layer: ResultLayer, metadata: RunMetadata) -> dict[str, int]:
    if can_have_duplicates(metadata.job):
        class_names = deduplicate_footprints(layer.read(), metadata.job).columns["change"]
    else:
        class_names = layer.read_column("change")
    counts = Counter(class_names.tolist())
    return {mask_class.name: counts[mask_class.name] for mask_class in metadata.mask_classes}


def describe_assumptions(stacks: Sequence[RasterStack]) -> list[str]:
    """Return a sentence for each assumed map unit or band order, and each file left out."""
    sentences = list(dict.fromkeys(filter(None, (describe_ground_size(s.rasters) for s in stacks))))
    sentences += [
        f"{Path(raster.name).name} states only {date.text}, so its date is taken as {date.role}."
        for stack in stacks
        for date, raster in zip(stack.dates, stack.rasters, strict=False)
        if date.text != date.role
    ]
    mosaics = [raster for stack in stacks for raster in stack.rasters if isinstance(raster, Mosaic)]
    sentences += [f"Left out: {skipped}" for mosaic in mosaics for skipped in mosaic.skipped]
    for raster in (raster for stack in stacks for raster in stack.rasters):
        sentences += [
            f"The overviews of {name} are out of date and were not used; build them again."
            for name in raster.stale_overview_files
        ]
    return sentences + [
        f"{Path(raster.name).name} does not name its colours, so bands "
        f"{', '.join(map(str, raster.bands))} are taken for red, green and blue; "
        "the layer's Symbology can choose others."
        for stack in stacks
        for raster in stack.rasters
        if raster.has_assumed_bands
    ]
