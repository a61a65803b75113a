"""Selects a PROJ database that rasterio's PROJ library can read.

QGIS, PostGIS and conda set `PROJ_DATA` or `PROJ_LIB` to their own `proj.db`. rasterio obeys these
variables, and its PROJ rejects a database with an older layout. pyogrio prefers its bundled one.
"""

import os

import rasterio
from rasterio.crs import CRS
from rasterio.env import PROJDataFinder, set_proj_data_search_path
from rasterio.errors import CRSError

from model_runtime.core.errors import HimecError


def select_proj_database() -> None:
    """Switch to the database installed with rasterio if the configured one is unreadable.

    A readable database stays in use, because its directory may hold the user's datum grids.
    """
    if not _is_database_readable() and (directory := PROJDataFinder().search()):
        # Every new `rasterio.Env` resets the search path from this variable.
        os.environ["PROJ_DATA"] = directory
        set_proj_data_search_path(directory)


def require_proj_database() -> None:
    """Raise `HimecError` if `select_proj_database` found no readable database."""
    if not _is_database_readable():
        directory = os.environ.get("PROJ_DATA") or os.environ.get("PROJ_LIB") or "its default path"
        raise HimecError(
            f"PROJ {rasterio.__proj_version__} cannot read proj.db in {directory}; "
            "set PROJ_DATA to the data directory of that PROJ version."
        )


def _is_database_readable() -> bool:
    try:
        # Within an environment, GDAL's errors go to `logging` instead of standard error.
        with rasterio.Env():
            CRS.from_epsg(4326)
    except CRSError:
        return False
    return True
