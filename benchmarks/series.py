"""Scores and times series that are composed from labelled pairs of several sources.

    python -m benchmarks.series DATA --split test

`benchmarks.composed_series` builds the dates.
"""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from rasterio import features
from scipy import ndimage

from benchmarks import composed_series as composed
from benchmarks.composed_series import BAD_DATE, DATE_COUNT, ComposedSeries, write_dates
from benchmarks.mosaic import TRANSFORM, build_extent_option, write_mosaic
from benchmarks.timing import run_himec, time_run
from benchmarks.workspace import TENTH, Workspace
from model_runtime import Footprint, SeriesRun, Status, describe_series

DEFAULT_CELL_COUNT = 10
TIMED_SIDE_TILES = 20
MIN_LABELLED_FRACTION = 0.3
"""An event is a labelled building if this fraction of it is labelled as changed."""
CLOUD_MARGIN_PIXELS = 16
"""An interval may skip a date whose cloud is this close to the building."""


class Scorer:
    """Compares footprints with the truth of a composed series.

    The labels omit many real changes. So an unlabelled event is not counted as false if it is
    among `end_events`, which the first and the last date give, since no middle date caused it.
    """

    def __init__(self, series: ComposedSeries, end_events: Sequence[Footprint]) -> None:
        self._series = series
        self._end_events = end_events
        size = (1, 2 * CLOUD_MARGIN_PIXELS + 1, 2 * CLOUD_MARGIN_PIXELS + 1)
        self._is_near_cloud = ndimage.maximum_filter(series.is_veiled, size)

    def count_outcomes(self, events: Sequence[Footprint]) -> Counter[str]:
        """Count the events, the labelled ones, and those of them with each kind of interval."""
        counts = Counter(events=len(events))
        for event in events:
            pixels = self._find_pixels(event)
            if not len(pixels[0]) or self._series.is_changed[pixels].mean() < MIN_LABELLED_FRACTION:
                counts["unlabelled"] += any(
                    other.change == event.change and other.geometry.intersects(event.geometry)
                    for other in self._end_events
                )
                continue
            start, end = (day.year - 2020 for day in (event.date_from, event.date_to) if day)
            interval = np.bincount(self._series.intervals[pixels]).argmax()
            is_contained = start <= interval < end
            is_tight = all(
                self._is_near_cloud[date][pixels].any() for date in range(start + 1, end)
            )
            counts["labelled"] += 1
            counts["contained"] += int(is_contained)
            counts["right"] += int(is_contained and is_tight)
            counts["single"] += int(is_contained and end == start + 1)
        return counts

    def _find_pixels(self, event: Footprint) -> tuple[NDArray[np.intp], ...]:
        shape = self._series.is_changed.shape
        return np.nonzero(features.geometry_mask([event.geometry], shape, TRANSFORM, invert=True))


def find_events(paths: Sequence[Path], model: Path | None) -> list[Footprint]:
    """Return the footprints of a series, which with two dates are those of a pair run."""
    records = describe_series(paths, model=model, device="cpu")
    return [footprint for record in records for footprint in record.footprints]


def score_source(
    series: ComposedSeries, directory: Path, model: Path | None, rng: np.random.Generator
) -> Counter[str]:
    """Return the counts of `Scorer` for each run, under keys such as "clean right"."""
    paths = write_dates(directory, series.images)
    end_records = list(describe_series(paths[:: DATE_COUNT - 1], model=model, device="cpu"))
    end_events = [footprint for record in end_records for footprint in record.footprints]
    scorer = Scorer(series, end_events)
    runs = {"clean": find_events(paths, model), "ends": end_events}
    images = list(series.images)
    images[BAD_DATE] = composed.degrade_image(images[BAD_DATE], rng)
    write_dates(directory, images)
    runs["bad"] = find_events(paths, model)
    runs["pairs"] = [event for pair in pairwise(paths) for event in find_events(pair, model)]
    reverted = [series.images[0], series.images[-1], composed.vary_light(series.images[0], rng)]
    runs["reverted"] = find_events(write_dates(directory, reverted), model)
    counts = Counter({"built": sum(event.change == "appeared" for event in runs["ends"])})
    judged_ids = {record.tile_id for record in end_records if record.status == Status.OK}
    counts["judged"] = sum(event.tile_id in judged_ids for event in runs["clean"])
    for name, events in runs.items():
        counts.update({f"{name} {key}": n for key, n in scorer.count_outcomes(events).items()})
    return counts


def format_scores(counts: Counter[str]) -> dict[str, str]:
    """Return each score by its label, which has the target in parentheses."""

    def divide(key: str, total_key: str) -> float:
        return counts[key] / max(counts[total_key], 1)

    counts = counts.copy()
    for run in ("bad", "pairs"):
        counts[f"{run} strict"] = counts[f"{run} events"] - counts[f"{run} contained"]
        counts[f"{run} false"] = counts[f"{run} strict"] - counts[f"{run} unlabelled"]
    return {
        "Labelled buildings found": f"{counts['clean labelled']}",
        "  with the right interval (97%)": f"{divide('clean right', 'clean labelled'):.1%}",
        "  with one that contains it": f"{divide('clean contained', 'clean labelled'):.1%}",
        "  dated to consecutive images": f"{divide('clean single', 'clean labelled'):.1%}",
        "Events of first and last date": f"{counts['ends events']}",
        "  series, on the same tiles (5%)": f"{divide('judged', 'ends events') - 1:+.1%}",
        "  series, on all tiles": f"{divide('clean events', 'ends events') - 1:+.1%}",
        "One bad date: false events of pairs": f"{counts['pairs false']}",
        "  of the series": f"{counts['bad false']}",
        "  fewer (80%)": f"{1 - divide('bad false', 'pairs false'):.1%}",
        "  fewer, if all unlabelled are false": f"{1 - divide('bad strict', 'pairs strict'):.1%}",
        "New buildings, on one date only": f"{counts['built']}",
        "  events for each (2)": f"{divide('reverted events', 'built'):.2f}",
    }


def print_scores(counts_by_source: dict[str, Counter[str]]) -> None:
    """Print a column for each source, and one for all."""
    columns = counts_by_source | {"all": sum(counts_by_source.values(), Counter())}
    scores = list(map(format_scores, columns.values()))
    print(f"{'':<38}" + "".join(f"{name:>10}" for name in columns))
    for label in scores[0]:
        print(f"{label:<38}" + "".join(f"{column[label]:>10}" for column in scores))


def score_series(
    data_directory: Path, split: str, cell_count: int, model: Path | None, sources: Sequence[str]
) -> None:
    """Print the scores of up to `cell_count` changed cells of four tiles from each source."""
    cells = composed.list_cells(data_directory, split)
    counts = {}
    for source in sources:
        rng = np.random.default_rng(composed.SOURCES.index(source))
        series = composed.compose_series(
            composed.draw_changed_cells(cells[source], cell_count, rng), rng
        )
        with TemporaryDirectory(prefix="himec_") as directory:
            counts[source] = score_source(series, Path(directory), model, rng)
    print_scores(counts)


def measure_cpu_seconds(paths: Sequence[Path], model: Path | None) -> float:
    """Return the CPU time to describe a series on one thread, without start-up and planning."""
    run = SeriesRun(paths, model=model, device="cpu", threads=1)
    start = time.process_time()
    list(run)
    return time.process_time() - start


def print_ratio(label: str, series_seconds: float, pair_seconds: float) -> None:
    """Print the seconds of five dates and of their four pairs, with the target of their ratio."""
    print(
        f"{label}: five dates {series_seconds:.1f} s, four pairs {pair_seconds:.1f} s, "
        f"ratio {series_seconds / pair_seconds:.2f} (0.7)"
    )


def time_series(workspace: Workspace, side: int, model: Path | None) -> None:
    """Time the command on five dates with a tenth of the tiles changed, and on their four pairs."""
    rng = np.random.default_rng(0)
    pairs = workspace.draw_pairs(side**2, TENTH)
    intervals = rng.integers(DATE_COUNT - 1, size=len(pairs))
    paths = []
    for date in range(DATE_COUNT):
        tiles = [pair[int(k < date)] for pair, k in zip(pairs, intervals, strict=True)]
        tiles = np.vsplit(composed.vary_light(np.vstack(tiles), rng), len(tiles))
        paths.append(write_mosaic(workspace.directory / f"{2020 + date}-06-01.tif", tiles, side))
    options = ["--model", model] if model else []
    series_seconds = time_run(paths, *options, task="series")
    pair_seconds = sum(time_run(pair, *options) for pair in pairwise(paths))
    print_ratio(f"{side**2} tiles, whole commands", series_seconds, pair_seconds)
    pair_seconds = sum(measure_cpu_seconds(pair, model) for pair in pairwise(paths))
    print_ratio("CPU time without start-up", measure_cpu_seconds(paths, model), pair_seconds)
    for row_count in (max(side // 4, 1), side):
        output = workspace.directory / f"series_{row_count}.gpkg"
        extent = build_extent_option(side, row_count)
        cost = run_himec("series", *paths, "-o", output, "--device", "cpu", *extent, *options)
        print(f"{side * row_count} tiles of five dates: {cost.megabytes:.0f} MB")


def benchmark_series(workspace: Workspace) -> None:
    """Score the `test` split, and time the command."""
    score_series(workspace.data_directory, "test", DEFAULT_CELL_COUNT, None, composed.SOURCES)
    time_series(workspace, min(workspace.side, TIMED_SIDE_TILES), None)


def main() -> None:
    """Run both parts, or either, on the split that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of levir_cc, naip and world_pairs")
    parser.add_argument("--split", required=True, choices=("val", "test"))
    parser.add_argument("--model", type=Path)
    parser.add_argument("--sources", nargs="+", choices=composed.SOURCES, default=composed.SOURCES)
    parser.add_argument(
        "--cells", type=int, default=DEFAULT_CELL_COUNT, help="of each source; 0 skips the scores"
    )
    parser.add_argument(
        "--side", type=int, default=TIMED_SIDE_TILES, help="of the timed mosaic; 0 skips the timing"
    )
    options = parser.parse_args()
    if options.cells:
        score_series(options.data, options.split, options.cells, options.model, options.sources)
    if options.side:
        with TemporaryDirectory(prefix="himec_") as directory:
            workspace = Workspace(options.data, Path(directory), splits=[options.split])
            time_series(workspace, options.side, options.model)


if __name__ == "__main__":
    main()
