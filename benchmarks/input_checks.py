"""Measures the CPU time of the checks on the imagery: in planning, and on every tile."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace

import rasterio
from rasterio.windows import Window

from benchmarks.workspace import TENTH, Workspace
from model_runtime.core.io_options import Region
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.stack import RasterStack, plan_stack
from model_runtime.pipeline.worker import MIN_CACHE_BYTES_PER_RASTER


def measure_decoding(stack: RasterStack) -> float:
    """Return the CPU milliseconds that GDAL takes to read a tile on every date."""
    start = time.process_time()
    for raster in stack.rasters:
        with raster.open() as dataset:
            for row, col in map(stack.grid.get_row_col, stack.tile_ids.tolist()):
                dataset.read(window=Window(col * TILE_SIZE, row * TILE_SIZE, TILE_SIZE, TILE_SIZE))
    return 1000 * (time.process_time() - start) / len(stack.tile_ids)


def measure_reading(stack: RasterStack, reader_count: int) -> float:
    """Return the CPU milliseconds of a tile, with batches dealt to `reader_count` readers."""
    start = time.process_time()
    with ExitStack() as resources:
        readers = [
            resources.enter_context(closing(stack.open_reader())) for _ in range(reader_count)
        ]
        for index, tile_id in enumerate(stack.tile_ids.tolist()):
            readers[index // OnnxEngine.batch_size % reader_count].read_tile(tile_id)
    return 1000 * (time.process_time() - start) / len(stack.tile_ids)


def benchmark_input_checks(workspace: Workspace) -> None:
    """Print each check's time, and its fraction of the command's, with a tenth changed."""
    paths = workspace.get_mosaics(TENTH)
    command_milliseconds = 1000 * workspace.core_count / workspace.measure_tile_rate(TENTH)
    pixel_sizes = ModelDirectory().manifest.pixel_sizes
    start = time.process_time()
    rasters = [Raster(RasterInput(path)) for path in paths]
    stack = plan_stack(rasters, Region(), Settings(), pixel_sizes)
    print(f"Planning, with the checks of dates and detail: {time.process_time() - start:.2f} s")
    cache_bytes = workspace.core_count * len(rasters) * MIN_CACHE_BYTES_PER_RASTER
    with rasterio.Env(GDAL_CACHEMAX=cache_bytes):
        decoding = measure_decoding(stack)
        unregistered = measure_reading(replace(stack, align=False), workspace.core_count)
        registered = measure_reading(stack, workspace.core_count)
    for label, milliseconds in (
        ("Decoding", decoding),
        ("Gap detection and conversion", unregistered - decoding),
        ("Registration", registered - unregistered),
    ):
        fraction = milliseconds / command_milliseconds
        print(f"{label}: {milliseconds:.2f} ms a tile, {fraction:.0%} of the command's time")
