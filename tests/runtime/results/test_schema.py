from dataclasses import dataclass

import numpy as np
import pytest

from model_runtime import Footprint, SceneRecord, TileRecord
from model_runtime.results.schema import get_record_fields

TILE_PREFIX = "tile_id row col status caption"


@pytest.mark.parametrize(
    ("record_type", "expected"),
    [
        (
            TileRecord,
            f"{TILE_PREFIX} changed p_change kind appeared removed area_m2 coverage "
            "was now pair position size changed_fraction cloud offset_x offset_y signature "
            "date_from date_to revision",
        ),
        (SceneRecord, f"{TILE_PREFIX} scene objects confidence coverage signature"),
        (Footprint, "change area_m2 confidence tile_id date_from date_to revision"),
    ],
)
def test_record_fields_are_the_documented_columns(record_type, expected):
    assert list(get_record_fields(record_type, include_optional=True)) == expected.split()


def test_record_fields_include_a_new_dataclass_field():
    @dataclass(frozen=True)
    class FloorRecord(TileRecord):
        floor_count: int | None = None

    assert get_record_fields(FloorRecord)["floor_count"] is np.int32
