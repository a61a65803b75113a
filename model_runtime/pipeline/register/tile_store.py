"""Stores what the comparison needs of each tile in SQLite, and reads it across tile borders."""

import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import TILE_SIZE, Floats, Pixels
from model_runtime.geo.grid import Grid
from model_runtime.pipeline.register.appearance import APPEARANCE_STRIDE, encode_appearance

NOT_VISIBLE_CODE = 0
MAX_LOGIT = 6
CODES_PER_LOGIT = 4
LOGIT_BY_CODE = np.append(
    -np.inf, np.linspace(-MAX_LOGIT, MAX_LOGIT, 2 * MAX_LOGIT * CODES_PER_LOGIT + 1)
).astype(np.float32)


def compress_tile(logits: Floats, pixels: Pixels) -> tuple[bytes, bytes]:
    """Return a tile's compressed logit codes and appearance codes.

    Args:
        logits: The building logits (256, 256), which are -inf where nothing is visible.
        pixels: The image (256, 256, 3).
    """
    codes = np.rint((logits.clip(-MAX_LOGIT, MAX_LOGIT) + MAX_LOGIT) * CODES_PER_LOGIT + 1)
    codes[logits == -np.inf] = NOT_VISIBLE_CODE
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    content = compressor.compress(codes.astype(np.uint8).tobytes()) + compressor.flush()
    # The appearance codes are too noisy to repay the time of compression.
    return content, zlib.compress(encode_appearance(pixels).tobytes(), level=0)


class StoredTiles(NamedTuple):
    """Some tiles of a `TileStore`, which can be sent to a worker. All others are not visible.

    Attributes:
        logits: The indices into `LOGIT_BY_CODE`.
        appearance: The results of `encode_appearance`.
    """

    logits: "StoredBand"
    appearance: "StoredBand"


class TileStore:
    """The results of `compress_tile` for a grid. A tile that was never added is not visible.

    Args:
        database: Holds the table `tiles`, which is created if necessary. The caller commits.
        grid: The grid that contains the tiles.
    """

    def __init__(self, database: sqlite3.Connection, grid: Grid) -> None:
        self._database = database
        self._grid = grid
        database.execute(
            "CREATE TABLE IF NOT EXISTS tiles "
            "(tile_id INTEGER PRIMARY KEY, logits BLOB, appearance BLOB)"
        )

    def add_tile(self, tile_id: int, logits: bytes, appearance: bytes) -> None:
        """Store a tile. Empty bytes stand for a tile without data."""
        self._database.execute("INSERT INTO tiles VALUES (?, ?, ?)", (tile_id, logits, appearance))

    def list_tile_ids(self) -> NDArray[np.int64]:
        """Return the ids of the stored tiles."""
        rows = self._database.execute("SELECT tile_id FROM tiles")
        return np.fromiter((tile_id for (tile_id,) in rows), np.int64)

    def read_tiles(self, tile_ids: Iterable[int], halo: int = 0) -> StoredTiles:
        """Return `tile_ids`, and all tiles within `halo` rows and columns, still compressed."""
        query = "SELECT logits, appearance FROM tiles WHERE tile_id = ? AND length(logits)"
        column_count = self._grid.column_count
        offsets = list(product(range(-halo, halo + 1), repeat=2))
        indices = {
            (row + row_offset, col + col_offset)
            for row, col in map(self._grid.get_row_col, tile_ids)
            for row_offset, col_offset in offsets
            if 0 <= col + col_offset < column_count
        }
        logits = {}
        appearance = {}
        for row, col in indices:
            if stored := self._database.execute(query, (row * column_count + col,)).fetchone():
                logits[row, col], appearance[row, col] = stored
        return StoredTiles(
            StoredBand(logits, np.uint8, stride=1),
            StoredBand(appearance, np.uint16, APPEARANCE_STRIDE),
        )


class StoredBand:
    """Compressed tiles by row and column, with a value every `stride` pixels, and 0 elsewhere."""

    def __init__(self, tiles: Mapping[tuple[int, int], bytes], dtype: type, stride: int) -> None:
        self._tiles = tiles
        self._dtype = dtype
        self._stride = stride
        self._size = TILE_SIZE // stride
        self._decompressed_tiles: dict[tuple[int, int], NDArray[Any]] = {}

    def read_window(self, box: NDArray[np.int64]) -> NDArray[Any]:
        """Return the values (H, W) in `box`: left, top, right and bottom, in grid pixels."""
        left, top, right, bottom = (box // self._stride).tolist()
        size = self._size
        window: NDArray[Any] = np.empty((bottom - top, right - left), self._dtype)
        rows = range(top // size, (bottom - 1) // size + 1)
        for row, col in product(rows, range(left // size, (right - 1) // size + 1)):
            y = row * size - top
            x = col * size - left
            target = window[max(y, 0) : y + size, max(x, 0) : x + size]
            source = self._read_tile(row, col)[max(-y, 0) :, max(-x, 0) :]
            target[:] = source[: target.shape[0], : target.shape[1]]
        return window

    def read_points(self, points: NDArray[np.int64]) -> NDArray[Any]:
        """Return the values (P,) at the columns and rows (P, 2), however far apart they are."""
        cols, x = np.divmod(points[:, 0] // self._stride, self._size)
        rows, y = np.divmod(points[:, 1] // self._stride, self._size)
        keys = rows * (np.ptp(cols) + 1) + cols
        order = keys.argsort(kind="stable")
        values: NDArray[Any] = np.empty(len(points), self._dtype)
        for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            tile = self._read_tile(int(rows[indices[0]]), int(cols[indices[0]]))
            values[indices] = tile[y[indices], x[indices]]
        return values

    def _read_tile(self, row: int, col: int) -> NDArray[Any]:
        shape = (self._size, self._size)
        if (row, col) not in self._tiles:
            return np.zeros(shape, self._dtype)
        if (row, col) not in self._decompressed_tiles:
            content = zlib.decompress(self._tiles[row, col])
            self._decompressed_tiles[row, col] = np.frombuffer(content, self._dtype).reshape(shape)
        return self._decompressed_tiles[row, col]
