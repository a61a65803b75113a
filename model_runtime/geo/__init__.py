"""Raster and vector I/O on a tile grid. No module creates a CRS object at import time."""

from model_runtime.geo.proj_database import select_proj_database

select_proj_database()
