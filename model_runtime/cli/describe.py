"""`himec describe`, `himec folders` and `himec scenes`."""

import sys
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from tqdm import tqdm

from model_runtime.cli.option_flags import add_flags
from model_runtime.cli.shared import AddCommand
from model_runtime.core.io_options import (
    FileMatching,
    ImageBands,
    OverwritePolicy,
    PairBands,
    Region,
)
from model_runtime.core.option_spec import OptionGroup
from model_runtime.core.options import ChangeSettings, CommonSettings, Settings
from model_runtime.core.records import Record
from model_runtime.geo.raster import RasterInput
from model_runtime.pipeline.planning import ChangeRun, FolderRun, SceneRun
from model_runtime.pipeline.run import Run
from model_runtime.pipeline.saving import save_run


def add_commands(add_command: AddCommand) -> None:
    """Add the `describe`, `folders` and `scenes` subcommands."""
    parser = add_command("describe", help="caption the changes between two rasters, tile by tile")
    parser.set_defaults(command=run_describe)
    parser.add_argument(
        "before",
        metavar="BEFORE",
        help="the earlier raster or directory of sheets; it defines the grid",
    )
    parser.add_argument("after", metavar="AFTER", help="the later raster or directory of sheets")
    add_run_flags(parser, Region, PairBands, ChangeSettings)

    parser = add_command("folders", help="pair the rasters of two directories, and describe them")
    parser.set_defaults(command=run_directories)
    parser.add_argument("before", metavar="BEFORE", help="the directory of earlier rasters")
    parser.add_argument("after", metavar="AFTER", help="the directory of later rasters")
    add_run_flags(parser, FileMatching, PairBands, ChangeSettings)

    parser = add_command("scenes", help="caption what one raster shows, tile by tile")
    parser.set_defaults(command=run_scenes)
    parser.add_argument("raster", metavar="RASTER", help="the image, or a directory of sheets")
    add_run_flags(parser, Region, ImageBands)


def add_run_flags(
    parser: ArgumentParser,
    *groups: type[OptionGroup],
    output_help: str = "a .gpkg, .geojson, .fgb or .shp file",
) -> None:
    """Add the output, the flags of `groups` and of `CommonSettings`, and the overwrite policy."""
    parser.add_argument("-o", "--output", required=True, help=output_help)
    for group in (*groups, CommonSettings):
        add_flags(parser, group)
    add_flags(parser.add_mutually_exclusive_group(), OverwritePolicy, "overwrite", "resume")
    add_flags(parser, OverwritePolicy, "discard_review")


def run_describe(options: Namespace) -> None:
    """Describe the changes between two rasters."""
    before = RasterInput(options.before, options.before_bands)
    after = RasterInput(options.after, options.after_bands)
    keywords = Region.select_values(vars(options)) | Settings.select_values(vars(options))
    save_with_progress(ChangeRun(before, after, **keywords), options)


def run_directories(options: Namespace) -> None:
    """Describe the changes between the rasters of two directories."""
    keywords = Settings.select_values(vars(options))
    keywords |= FileMatching.select_values(vars(options)) | PairBands.select_values(vars(options))
    save_with_progress(FolderRun(options.before, options.after, **keywords), options)


def run_scenes(options: Namespace) -> None:
    """Describe the scenes of one raster."""
    keywords = Region.select_values(vars(options)) | CommonSettings.select_values(vars(options))
    save_with_progress(SceneRun(RasterInput(options.raster, options.bands), **keywords), options)


def create_progress_bar(total: int, unit: str = "tile") -> "tqdm[NoReturn]":
    """Return a progress bar on standard error."""
    # The delay keeps the bar out of a one-line error. A redirected stream is updated every 10 s.
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(total=total, unit=unit, delay=0.1, mininterval=interval, leave=False)


def save_with_progress(run: Run[Record], options: Namespace) -> None:
    """Save `run` to the output of `options`, and print its summary."""
    with create_progress_bar(len(run)) as bar:
        summary = save_run(
            run,
            options.output,
            on_progress=lambda done_count: bar.update(done_count - bar.n),
            **OverwritePolicy.select_values(vars(options)),
        )
    print(summary)
    print(f"Model licence: {run.model.manifest.licence}")
