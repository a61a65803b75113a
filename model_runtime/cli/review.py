"""The `review` command."""

from argparse import Namespace

from model_runtime.cli.shared import AddCommand, add_result
from model_runtime.core.formatting import format_count
from model_runtime.results.verdicts import VERDICTS, review_buildings


def add_commands(add_command: AddCommand) -> None:
    """Add the `review` subcommand."""
    parser = add_command("review", help="accept or reject single buildings of a result")
    parser.set_defaults(command=run_review)
    add_result(parser)
    add = parser.add_argument
    add("verdict", choices=VERDICTS, help="undecided removes an earlier verdict")
    add("feature_ids", type=int, nargs="*", metavar="FID", help="without any, only recount tiles")


def run_review(options: Namespace) -> None:
    """Store one verdict for several buildings."""
    count = review_buildings(options.result, options.verdict, options.feature_ids)
    print(f"Marked {format_count(count, 'building')} as {options.verdict}: {options.result}")
