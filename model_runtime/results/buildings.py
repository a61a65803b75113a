"""Reads the layer `buildings`, which a comparison with a register writes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyogrio
from rasterio.crs import CRS

from model_runtime.core.records import Building, Change, Finding
from model_runtime.results.building_table import BuildingTable, read_buildings
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import BUILDINGS, get_record_fields

BUILDING_FIELDS = get_record_fields(Building)

CHANGE_BY_FINDING = {
    Finding.UNREGISTERED: Change.APPEARED,
    Finding.EXTENDED: Change.APPEARED,
    Finding.MISSING: Change.REMOVED,
}
"""The findings that differ from the register, each with the change since it was drawn."""


def read_findings(path: Path) -> BuildingTable:
    """Return the unregistered, extended and missing buildings that the review has not rejected.

    Their `class_names` are values of `Change`, as for footprints. `columns` has the `finding`.
    """
    # A drawn building has no finding.
    where = f"coalesce(finding, '') NOT IN ('{Finding.CONFIRMED}', '{Finding.NOT_VISIBLE}')"
    crs = CRS.from_user_input(pyogrio.read_info(path, layer=BUILDINGS)["crs"])
    table = read_buildings(ResultLayer(path, BUILDINGS), crs, where).table.drop_rejected()
    changes = [CHANGE_BY_FINDING.get(name, Change.APPEARED).value for name in table.class_names]
    return replace(table, class_names=np.array(changes, object))
