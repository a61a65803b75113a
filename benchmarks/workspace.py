"""The inputs and the results that the parts of one benchmark run share."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from benchmarks.labelled_tiles import SPLITS, LabelledTile, list_labelled_tiles
from benchmarks.mosaic import MosaicTile, Rasters, draw_tiles, write_mosaics
from benchmarks.timing import time_command
from model_runtime.core.options import Settings
from model_runtime.core.tiles import Pixels

TENTH = 0.1
HALF = 0.5
DEFAULT_SIDE_TILES = 45
SMALL_SIDE_TILES = 20


class Workspace:
    """Writes each mosaic, and times the command on it, at most once.

    Args:
        data_directory: The directory of `levir_cc`, `naip` and `world_pairs`.
        directory: An empty directory for mosaics and results.
        side: The number of tiles along a side of the main mosaics.
        splits: The splits from which the tiles are drawn.
    """

    def __init__(
        self,
        data_directory: Path,
        directory: Path,
        side: int = DEFAULT_SIDE_TILES,
        splits: Sequence[str] = SPLITS,
    ) -> None:
        self.directory = directory
        self.side = side
        self.small_side = min(side, SMALL_SIDE_TILES)
        self.tile_count = side**2
        self.core_count = Settings().thread_count
        self.data_directory = data_directory
        self._splits = splits
        self._mosaics: dict[tuple[float, int], Rasters] = {}
        self._tile_rates: dict[float, float] = {}

    @cached_property
    def labelled_tiles(self) -> list[LabelledTile]:
        """Every tile from which the mosaics are drawn."""
        return list_labelled_tiles(self.data_directory, self._splits)

    def draw_pairs(self, tile_count: int, changed_fraction: float) -> list[Pixels]:
        """Return the pixels (2, 256, 256, 3) of the result of `draw_tiles`."""
        tiles = draw_tiles(self.labelled_tiles, tile_count, changed_fraction)
        with ThreadPoolExecutor(self.core_count) as pool:
            return list(pool.map(MosaicTile.read_pixels, tiles))

    def get_mosaics(self, changed_fraction: float, side: int | None = None) -> Rasters:
        """Return square rasters in which `changed_fraction` of the tiles are labelled changed."""
        side = side or self.side
        if (changed_fraction, side) not in self._mosaics:
            pairs = self.draw_pairs(side**2, changed_fraction)
            directory = self.directory / f"mosaic_{len(self._mosaics)}"
            self._mosaics[changed_fraction, side] = write_mosaics(directory, pairs, side)
        return self._mosaics[changed_fraction, side]

    def get_result_path(self, changed_fraction: float) -> Path:
        """Return the file that `measure_tile_rate` writes."""
        return self.directory / f"result_{changed_fraction}.gpkg"

    def measure_tile_rate(self, changed_fraction: float) -> float:
        """Return the tiles a second of the whole `himec describe` process on a main mosaic."""
        if changed_fraction not in self._tile_rates:
            output = self.get_result_path(changed_fraction)
            pair = self.get_mosaics(changed_fraction)
            seconds = time_command("describe", *pair, "-o", output, "--device", "cpu")
            self._tile_rates[changed_fraction] = self.tile_count / seconds
        return self._tile_rates[changed_fraction]
