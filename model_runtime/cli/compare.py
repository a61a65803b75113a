"""`himec compare`."""

from argparse import Namespace

from model_runtime.cli.describe import add_run_flags, create_progress_bar
from model_runtime.cli.option_flags import add_flags
from model_runtime.cli.shared import AddCommand
from model_runtime.core.io_options import ImageBands, OverwritePolicy, Region
from model_runtime.core.options import CommonSettings, Settings
from model_runtime.geo.raster import RasterInput
from model_runtime.pipeline.register.run import RegisterRun
from model_runtime.pipeline.register.source import RegisterInput


def add_commands(add_command: AddCommand) -> None:
    """Add the `compare` subcommand."""
    parser = add_command("compare", help="find the buildings that differ from a register")
    parser.set_defaults(command=run_comparison)
    parser.add_argument("raster", metavar="RASTER", help="the image, or a directory of sheets")
    parser.add_argument("register", metavar="REGISTER", help="a polygon layer of known buildings")
    parser.add_argument(
        "--register-layer", metavar="NAME", help="the layer to use, if REGISTER has several"
    )
    parser.add_argument("--id-field", metavar="NAME", help="the field with each building's id")
    add_flags(parser, Settings, "sensitivity")
    add_run_flags(parser, Region, ImageBands, output_help="a .gpkg file")


def run_comparison(options: Namespace) -> None:
    """Compare one raster with a register, and print the summary."""
    values = vars(options)
    run = RegisterRun(
        RasterInput(options.raster, options.bands),
        RegisterInput(options.register, options.register_layer, options.id_field),
        options.sensitivity,
        **Region.select_values(values) | CommonSettings.select_values(values),
    )
    with create_progress_bar(len(run)) as bar:
        summary = run.save(
            options.output,
            OverwritePolicy.from_values(values),
            lambda fraction: bar.update(int(fraction * len(run)) - bar.n),
        )
    print(summary)
    print(f"Model licence: {summary.licence}")
