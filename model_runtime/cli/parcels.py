"""The commands that work by parcel: `zones`, `permits` and `handover`."""

from argparse import ArgumentParser, Namespace
from typing import cast

from model_runtime.analysis.handover import TABLE_FORMATS, hand_over
from model_runtime.analysis.permits.check import check_permits
from model_runtime.analysis.permits.dates import DATE_ORDERS
from model_runtime.analysis.permits.options import DEFAULT_PERMIT_YEARS, PermitKeywords
from model_runtime.analysis.zones import summarise_zones
from model_runtime.cli.shared import (
    AddCommand,
    add_moved_rasters,
    add_result,
    add_result_and_output,
)
from model_runtime.core.formatting import format_count

OUTPUT_HELP = "a .gpkg, .geojson, .fgb, .shp, .csv or .xlsx file"
ZONES_HELP = "a vector file of polygons, in any CRS"
PERMITS_HELP = "points or polygons, or a table with parcel ids, such as an .xlsx or .csv file"


def add_commands(add_command: AddCommand) -> None:
    """Add the `zones`, `permits` and `handover` subcommands."""
    parser = add_command("zones", help="sum up a result for each parcel or district")
    parser.set_defaults(command=run_zones)
    add_result_and_output(parser, OUTPUT_HELP)
    parser.add_argument("zones", metavar="ZONES", help=ZONES_HELP)
    parser.add_argument("--permits", metavar="FILE", help=PERMITS_HELP)
    _add_permit_options(parser)

    parser = add_command("permits", help="mark each changed building as permitted or not")
    parser.set_defaults(command=run_permits)
    add_result_and_output(parser, OUTPUT_HELP)
    parser.add_argument("permits", metavar="PERMITS", help=PERMITS_HELP)
    parser.add_argument("--zones", metavar="FILE", help="the parcels, which a table needs")
    _add_permit_options(parser)

    parser = add_command("handover", help="write the styled parcels, their table and their images")
    parser.set_defaults(command=run_hand_over)
    add_result(parser)
    add = parser.add_argument
    add("zones", metavar="ZONES", help=ZONES_HELP)
    add("-o", "--output", required=True, help="a new or empty directory")
    add("--table-format", choices=TABLE_FORMATS, default="xlsx", help="(default: %(default)s)")
    add("--title", metavar="TEXT", help="the heading of the pages")
    add_moved_rasters(parser)
    add("--permits", metavar="FILE", help=PERMITS_HELP)
    _add_permit_options(parser)


def _add_permit_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--zones-layer", metavar="NAME", help="the layer to use, if the zones' file has several")
    add("--permits-layer", metavar="NAME", help="the permits' layer or worksheet")
    add("--permit-key", metavar="FIELD", help="the permits' field of parcel ids")
    add("--zone-key", metavar="FIELD", help="the zones' field of parcel ids")
    add("--permit-date", metavar="FIELD", help="the permits' date of issue, or 'none'")
    add("--permit-status", metavar="FIELD", help="the permits' field of statuses, or 'none'")
    add("--date-order", choices=DATE_ORDERS, help="how to read a date such as 01/02/2020")
    add(
        "--permit-years",
        type=int,
        default=DEFAULT_PERMIT_YEARS,
        metavar="N",
        help="how long before the earlier image a permit may be issued (default: %(default)s)",
    )
    for role in ("before", "after"):
        add(f"--{role}-date", metavar="DATE", help="the image's day, month or year")


def _get_permit_keywords(options: Namespace) -> PermitKeywords:
    keywords = {name: getattr(options, name) for name in PermitKeywords.__annotations__}
    return cast(PermitKeywords, keywords)


def run_zones(options: Namespace) -> None:
    """Summarise a result by zone."""
    count = summarise_zones(
        options.result,
        options.zones,
        options.output,
        zones_layer=options.zones_layer,
        permits=options.permits,
        overwrite=options.overwrite,
        **_get_permit_keywords(options),
    )
    print(f"Summarised {format_count(count, 'zone')}: {options.output}")


def run_permits(options: Namespace) -> None:
    """Write the changed buildings with their permit statuses."""
    counts = check_permits(
        options.result,
        options.permits,
        options.output,
        zones=options.zones,
        zones_layer=options.zones_layer,
        overwrite=options.overwrite,
        **_get_permit_keywords(options),
    )
    listed = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    print(f"Checked {format_count(sum(counts.values()), 'building')} ({listed}): {options.output}")


def run_hand_over(options: Namespace) -> None:
    """Write the files of a hand-over that need no QGIS."""
    summary = hand_over(
        options.result,
        options.zones,
        options.output,
        zones_layer=options.zones_layer,
        permits=options.permits,
        table_format=options.table_format,
        title=options.title,
        before=options.before,
        after=options.after,
        **_get_permit_keywords(options),
    )
    print(f"{summary}\nWrote the hand-over: {options.output}")
