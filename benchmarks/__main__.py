"""Runs the CPU benchmarks of docs/speed.md, on an otherwise idle Linux machine."""

import argparse
import compileall
import os
import sys
import tempfile
import time
from pathlib import Path

import model_runtime
from benchmarks.first_pass import benchmark_first_pass
from benchmarks.hand_over import benchmark_hand_over
from benchmarks.input_checks import benchmark_input_checks
from benchmarks.interfaces import benchmark_commands, benchmark_interfaces
from benchmarks.scaling import benchmark_memory, benchmark_scaling
from benchmarks.series import benchmark_series
from benchmarks.stages import benchmark_stages
from benchmarks.throughput import benchmark_throughput
from benchmarks.workspace import DEFAULT_SIDE_TILES, Workspace
from model_runtime.core.errors import HimecError

PARTS = {
    "throughput": benchmark_throughput,
    "first-pass": benchmark_first_pass,
    "stages": benchmark_stages,
    "checks": benchmark_input_checks,
    "interfaces": benchmark_interfaces,
    "memory": benchmark_memory,
    "scaling": benchmark_scaling,
    "commands": benchmark_commands,
    "hand-over": benchmark_hand_over,
    "series": benchmark_series,
}
DEFAULT_PARTS = list(PARTS)[: list(PARTS).index("commands") + 1]
"""The parts that docs/speed.md reports."""


def main() -> None:
    """Run the parts that the command line names, or `DEFAULT_PARTS`."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of levir_cc, naip and world_pairs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=DEFAULT_PARTS)
    parser.add_argument(
        "--side", type=int, default=DEFAULT_SIDE_TILES, help="the main mosaics' side, in tiles"
    )
    options = parser.parse_args()
    # An installed package has its bytecode, so no timed process should compile the sources.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(Path(model_runtime.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="himec_") as directory:
        workspace = Workspace(options.data, Path(directory), options.side)
        for name in options.parts:
            print(f"\n== {name}", flush=True)
            start = time.perf_counter()
            try:
                PARTS[name](workspace)
            except HimecError as error:
                sys.exit(f"The benchmark {name} failed: {error}")
            print(f"(This part took {time.perf_counter() - start:.0f} s.)", flush=True)


main()
