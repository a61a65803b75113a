"""The commands that read a result: `report` and `similar`."""

from argparse import Namespace

from model_runtime import find_similar, write_report
from model_runtime.analysis.report import DEFAULT_CARD_COUNT
from model_runtime.cli.shared import (
    AddCommand,
    add_moved_rasters,
    add_result,
    add_result_and_output,
)


def add_commands(add_command: AddCommand) -> None:
    """Add the `report` and `similar` subcommands."""
    parser = add_command("report", help="write a result and its review as one HTML page")
    parser.set_defaults(command=run_report)
    add_result_and_output(parser, "an .html file")
    add = parser.add_argument
    add("--title", metavar="TEXT", help="the page's heading")
    add_moved_rasters(parser)
    for date in ("before", "after"):
        add(f"--{date}-date", metavar="TEXT", help="its date, if the file does not record it")
    add(
        "--pictures",
        type=int,
        default=DEFAULT_CARD_COUNT,
        metavar="N",
        help="how many changed tiles to show, the largest first (default: %(default)s)",
    )

    parser = add_command("similar", help="rank a result's tiles by their likeness to one of them")
    parser.set_defaults(command=run_similar)
    add_result(parser)
    add = parser.add_argument
    add("tile", type=int, metavar="TILE_ID", help="the tile to compare the others with")
    add("--count", type=int, default=20, metavar="N", help="how many (default: %(default)s)")


def run_report(options: Namespace) -> None:
    """Write a result's HTML report."""
    write_report(
        options.result,
        options.output,
        title=options.title,
        before=options.before,
        after=options.after,
        before_date=options.before_date,
        after_date=options.after_date,
        pictures=options.pictures,
        overwrite=options.overwrite,
    )
    print(f"Wrote the report: {options.output}")


def run_similar(options: Namespace) -> None:
    """Print the tiles that are most similar to one tile."""
    matches = find_similar(options.result, options.tile, options.count)
    print("tile_id  likeness  caption")
    for match in matches:
        print(f"{match.tile_id:>7}  {match.likeness:>8.3f}  {match.caption or ''}".rstrip())
