"""Draws buildings, parcels and permits in metres from the synthetic scene's top-left corner."""

import numpy as np
import shapely

from model_runtime.datasets.synthetic.scene import CRS, TRANSFORM
from model_runtime.geo.features import Features, create_column
from model_runtime.geo.frames import reproject_shapes
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import FOOTPRINTS


def create_point(east, south):
    return shapely.Point(TRANSFORM.c + east, TRANSFORM.f - south)


def create_box(east, south, width, height):
    corners = [create_point(east, south), create_point(east + width, south + height)]
    return shapely.multipoints(corners).envelope


def write_layer(path, shapes, crs=CRS, **text_columns):
    geometries = shapely.to_wkb(reproject_shapes(np.array(list(shapes), object), CRS, crs))
    columns = {name: create_column(values, str) for name, values in text_columns.items()}
    Features(crs, geometries, columns, "Unknown").write(path, path.stem)
    return path


def draw_buildings(result, shapes, reviews=None, crs=CRS):
    """Replace a result's footprints with new buildings, as if they were drawn in a review."""
    layer = ResultLayer(result, FOOTPRINTS)
    layer.delete_features(layer.read_feature_ids().tolist())
    columns = {"change": create_column(["appeared"] * len(shapes), str)}
    if reviews:
        with layer.open_transaction() as database:
            database.execute(f"ALTER TABLE {FOOTPRINTS} ADD COLUMN review TEXT")
        columns["review"] = create_column(reviews, str)
    geometries = shapely.to_wkb(reproject_shapes(np.array(shapes, object), CRS, crs))
    Features(crs, geometries, columns).write(result, FOOTPRINTS, append=True)
