"""`himec doctor`."""

from argparse import Namespace

from model_runtime.cli.option_flags import add_flags
from model_runtime.cli.shared import AddCommand
from model_runtime.core.options import Settings
from model_runtime.pipeline.diagnostics import run_diagnostics


def add_commands(add_command: AddCommand) -> None:
    """Add the `doctor` subcommand."""
    parser = add_command("doctor", help="report versions and the device, and test one tile")
    parser.set_defaults(command=run_doctor)
    add_flags(parser, Settings, "device")
    add_flags(parser, Settings, "model")


def run_doctor(options: Namespace) -> None:
    """Print versions and the device, and run the self-test."""
    for line in run_diagnostics(options.device, options.model):
        print(line, flush=True)
