"""What the subcommands have in common."""

from argparse import ArgumentParser, _ActionsContainer
from collections.abc import Callable

from model_runtime.core.options import DEFAULT_SENSITIVITY
from model_runtime.geo.raster import RasterInput

AddCommand = Callable[..., ArgumentParser]


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda", "mps"),
        default="auto",
        help="auto (the default) takes CUDA where it works, else the CPU",
    )


def add_sensitivity(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sensitivity",
        type=float,
        default=DEFAULT_SENSITIVITY,
        metavar="S",
        help="0.05 to 0.95; higher finds more changes, and more false ones (default: %(default)s)",
    )


def add_model(parser: _ActionsContainer) -> None:
    parser.add_argument("--model", metavar="DIR", help="a model folder (default: the bundled one)")


def add_result(parser: ArgumentParser) -> None:
    parser.add_argument("result", metavar="RESULT", help="a GeoPackage that HIMEC wrote")


def add_result_and_output(parser: ArgumentParser, output: str) -> None:
    add_result(parser)
    parser.add_argument("-o", "--output", required=True, help=output)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")


def add_moved_rasters(parser: ArgumentParser) -> None:
    for date in ("before", "after"):
        meaning = "the raster, if it has moved"
        parser.add_argument(f"--{date}", type=RasterInput, metavar="RASTER", help=meaning)
