"""`himec series` and `himec add-date`."""

from argparse import Namespace

from model_runtime.cli.describe import add_run_flags, create_progress_bar, save_with_progress
from model_runtime.cli.option_flags import add_flags
from model_runtime.cli.shared import AddCommand, add_result
from model_runtime.core.errors import InvalidOptionError, MissingRasterError
from model_runtime.core.io_options import ImageBands, Region
from model_runtime.core.options import ChangeSettings, Settings
from model_runtime.geo.raster import RasterInput
from model_runtime.pipeline.series.run import SeriesRun
from model_runtime.pipeline.series.update import add_date

STATED_DATE = "auto"
SERIES_OPTIONS = [
    field.name for field in ChangeSettings.list_options() if field.name != "allow_reversed_dates"
]
ADD_DATE_OPTIONS = ("max_tiles", "device", "model", "scene_model", "threads", "scheduler")
PROGRESS_STEPS = 100


def add_commands(add_command: AddCommand) -> None:
    """Add the `series` and `add-date` subcommands."""
    parser = add_command("series", help="say when each change happened, over 2 to 50 dates")
    parser.set_defaults(command=run_series)
    parser.add_argument(
        "rasters",
        nargs="+",
        metavar="RASTER",
        help="the rasters or directories of sheets, in any order; the earliest defines the grid",
    )
    parser.add_argument(
        "--dates",
        nargs="+",
        metavar="YYYY-MM-DD",
        help=f"one for each raster; '{STATED_DATE}' takes its metadata or else its name",
    )
    add_run_flags(parser, Region, ImageBands)
    add_flags(parser, ChangeSettings, *SERIES_OPTIONS)

    parser = add_command("add-date", help="extend a series by one raster, keeping its review")
    parser.set_defaults(command=run_add_date)
    add_result(parser)
    parser.add_argument("raster", metavar="RASTER", help="the new raster or directory of sheets")
    parser.add_argument(
        "--date", metavar="YYYY-MM-DD", help="its date; by default from its metadata or its name"
    )
    parser.add_argument(
        "--moved",
        nargs=2,
        action="append",
        default=[],
        metavar=("DATE", "RASTER"),
        help="the raster of a stored date, if it has moved or is an address; may be repeated",
    )
    add_flags(parser, ImageBands)
    add_flags(parser, Settings, *ADD_DATE_OPTIONS)


def run_series(options: Namespace) -> None:
    """Describe the changes over a series of rasters."""
    rasters = [RasterInput(path, options.bands) for path in options.rasters]
    dates = options.dates and [None if text == STATED_DATE else text for text in options.dates]
    keywords = Region.select_values(vars(options)) | Settings.select_values(vars(options))
    save_with_progress(SeriesRun(rasters, dates, **keywords), options)


def run_add_date(options: Namespace) -> None:
    """Add a raster to a stored series, and list what is new or revised."""
    with create_progress_bar(PROGRESS_STEPS, unit="%") as bar:
        try:
            update = add_date(
                options.result,
                RasterInput(options.raster, options.bands),
                options.date,
                moved=dict(options.moved),
                on_progress=lambda fraction: bar.update(int(PROGRESS_STEPS * fraction) - bar.n),
                **Settings.select_values(vars(options)),
            )
        except MissingRasterError as error:
            raise InvalidOptionError(f"{error}; name it with --moved DATE RASTER.") from error
    print(update)
