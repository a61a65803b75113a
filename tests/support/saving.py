"""Reads and interrupts the results of the saving tests."""

import json

import pyogrio

from tests.support.rasters import (
    create_map_box,
    read_features,
)

ONE_TILE = create_map_box(300, 9, 310, 19).bounds


def read_metadata(path):
    return json.loads(pyogrio.read_info(path, layer="tiles")["layer_metadata"]["HIMEC"])


def read_footprints(path):
    if path.suffix.lower() == ".gpkg":
        features = read_features(path, "footprints")
    else:
        features = read_features(path.with_stem(f"{path.stem}_footprints"))
    fields = ("tile_id", "change", "area_m2", "confidence")
    return sorted(tuple(feature[name] for name in fields) for feature in features)


def interrupt_at_five(done_count):
    if done_count == 5:
        raise KeyboardInterrupt
