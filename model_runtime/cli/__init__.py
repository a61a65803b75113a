"""The `himec` command."""

import argparse
import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from model_runtime.core.error_translation import translate_errors
from model_runtime.core.errors import HimecError, NeedsOptionError
from model_runtime.core.logs import route_logs
from model_runtime.core.version import VERSION
from model_runtime.geo.proj_database import require_proj_database

logger = logging.getLogger(__name__)
COMMAND_MODULES = (
    "describe",
    "series",
    "compare",
    "review",
    "parcels",
    "reports",
    "doctor",
    "evaluate",
    "train",
)
REMEDIES = {
    "overwrite": "use --overwrite to replace it",
    "resume": "use --resume to finish it, or --overwrite to replace it",
    "discard_review": "choose another output, or add --discard-review to lose those edits",
    "max_tiles": "describe a smaller region, or raise --max-tiles",
    "bands": "choose them with --before-bands, --after-bands or, for one image, --bands",
    "allow_reversed_dates": "swap them, or add --allow-reversed-dates",
    "rasters": "name the rasters with --before and --after",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, by default the process's, and return the exit status."""
    options = _parse_process_arguments() if arguments is None else _parse_arguments(arguments)
    with route_logs(logging.StreamHandler(), logging.DEBUG if options.verbose else logging.WARNING):
        try:
            with translate_errors():
                require_proj_database()
                options.command(options)
        except HimecError as error:
            logger.debug("The command failed with the error code %s", error.code, exc_info=True)
            remedy = f"; {REMEDIES[error.remedy]}." if isinstance(error, NeedsOptionError) else ""
            print(f"himec: {error}{remedy}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("himec: Interrupted.", file=sys.stderr)
            return 130
    return 0


def _parse_process_arguments() -> argparse.Namespace:
    """Parse `sys.argv`, and exempt the imported modules from garbage collection, also at exit."""
    gc.disable()
    try:
        return _parse_arguments(sys.argv[1:])
    finally:
        gc.freeze()
        gc.enable()


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    return _build_parser(next(iter(arguments), None)).parse_args(arguments)


def _build_parser(command_name: str | None) -> argparse.ArgumentParser:
    """Return a parser that has `command_name`, or every command if none has that name."""
    parser = argparse.ArgumentParser(
        prog="himec", description="Describe what changed between two images of one place."
    )
    parser.add_argument("--version", action="version", version=f"himec {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module_name in COMMAND_MODULES:
        import_module(f"{__name__}.{module_name}").add_commands(commands.add_parser)
        # Importing the remaining modules would only delay the start.
        if command_name in commands.choices:
            break
    for subparser in commands.choices.values():
        subparser.add_argument("--verbose", action="store_true", help="log to standard error")
    return parser
