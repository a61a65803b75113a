"""The records that a run yields. Their fields are the columns of the result layers."""

from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from typing import Annotated

import numpy as np
from shapely import MultiPolygon, Polygon


@dataclass(frozen=True)
class ColumnSpec:
    """How a record field is stored, where its type annotation does not say it all.

    Attributes:
        dtype: The column's type. By default it follows from the annotation; `int` is 32 bits.
        is_optional: Whether a result may lack the column. Optional columns come last.
        order: The sort key among the required columns, or among the optional ones.
    """

    dtype: type | None = None
    is_optional: bool = False
    order: int = 0


TileId = Annotated[int, ColumnSpec(dtype=np.int64)]
IntervalDate = Annotated[date | None, ColumnSpec(is_optional=True, order=4)]


class Status(StrEnum):
    """Whether a tile has a prediction, or else why not.

    Only scenes can be `UNSURE`. `OBSCURED` means that cloud or smoke leaves too little to judge.
    `MISALIGNED` means that the dates plainly disagree, and no offset explains it.
    """

    OK = "ok"
    NO_DATA = "no_data"
    UNREADABLE = "unreadable"
    UNSURE = "unsure"
    OBSCURED = "obscured"
    MISALIGNED = "misaligned"


class Kind(StrEnum):
    """The main type of change in a tile."""

    NONE = "none"
    BUILT = "built"
    REMOVED = "removed"
    REPLACED = "replaced"
    ROAD = "road"
    LAND_COVER = "land_cover"


class Size(StrEnum):
    """The size class of a tile's changed area."""

    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"
    VERY_LARGE = "very_large"


def get_building_kind(has_appeared: bool, has_removed: bool) -> Kind | None:
    """Return the type of a building change, or None if no building appeared or was removed."""
    if has_appeared:
        return Kind.REPLACED if has_removed else Kind.BUILT
    return Kind.REMOVED if has_removed else None


class Change(StrEnum):
    """The mask classes of changed buildings. A model's manifest may list others."""

    APPEARED = "appeared"
    REMOVED = "removed"


class Revision(StrEnum):
    """What adding a date to a series did to a row. A `WITHDRAWN` row stays only for its review."""

    NEW = "new"
    REVISED = "revised"
    WITHDRAWN = "withdrawn"


RevisionField = Annotated[Revision | None, ColumnSpec(is_optional=True, order=4)]


@dataclass(frozen=True)
class Footprint:
    """One connected region of a mask class, such as a new building, across tile borders.

    Attributes:
        geometry: The outline, in the run's CRS.
        change: The name of the mask class, as a member of `Change` if it is one.
        area_m2: The area, or None if the ground pixel size is unknown.
        confidence: The mean probability of its pixels.
        tile_id: The changed tile that contains the largest part of it.
        date_from: In a series, the last date that shows the state before the change.
        date_to: In a series, the first date that shows the change.
        revision: In a stored series, what the last added date did to the footprint.
    """

    geometry: Polygon
    change: Change | str
    area_m2: float | None
    confidence: float
    tile_id: TileId
    date_from: IntervalDate = None
    date_to: IntervalDate = None
    revision: RevisionField = None


@dataclass(frozen=True)
class Record:
    """The result for one tile. Predicted fields are None unless `status` is `Status.OK`.

    Attributes:
        geometry: The tile's outline, in the run's CRS.
        coverage: The fraction of the tile's pixels that are valid and unobscured on every date.
        signature: The tile's embedding, which `find_similar` compares.
    """

    tile_id: TileId
    row: int
    col: int
    geometry: Polygon
    status: Status
    coverage: Annotated[float, ColumnSpec(order=1)]
    caption: str | None = None
    signature: Annotated[str | None, ColumnSpec(is_optional=True, order=3)] = field(
        default=None, kw_only=True, compare=False, repr=False
    )


@dataclass(frozen=True)
class SceneRecord(Record):
    """The result for a tile of one raster. An unsure tile keeps `objects` and `confidence`.

    Attributes:
        scene: The scene class.
        objects: The object classes, separated by commas.
        confidence: The probability of the scene class.
    """

    scene: str | None = None
    objects: str | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class TileRecord(Record):
    """The result for a tile of a pair of rasters, or for one interval of a series.

    Attributes:
        p_change: The calibrated probability of change.
        appeared: The number of new buildings.
        removed: The number of removed buildings.
        area_m2: The area of both within the tile.
        position: The side, corner or centre of the tile that contains the change, if one does.
        size: The size class of `changed_fraction`, if the tile is changed.
        changed_fraction: The fraction of the tile with changed buildings or land cover. It is
            None, as are `position`, `size` and `cloud`, unless the model segments each date.
        cloud: The fraction of the tile that has valid pixels but is under cloud or smoke on
            either date. An obscured tile has it too.
        footprints: The footprints that this tile completes. A run yields each one once.
        pair: The names of the files, in a run over directories.
        was: A changed tile's scene caption on the first date, if `was_now` is set.
        now: The same on the second date.
        offset_x: The grid pixels by which the later image lay too far right, as measured in or
            near the tile. None if that is unknown, or `align` is off.
        offset_y: The same, downwards.
        date_from: In a series, the start of the interval.
        date_to: In a series, its end.
        revision: In a stored series, what the last added date did to the row.
    """

    changed: bool | None = None
    p_change: float | None = None
    kind: Kind | None = None
    appeared: int | None = None
    removed: int | None = None
    area_m2: float | None = None
    footprints: tuple[Footprint, ...] = ()
    pair: Annotated[str | None, ColumnSpec(is_optional=True, order=1)] = None
    was: Annotated[str | None, ColumnSpec(is_optional=True)] = None
    now: Annotated[str | None, ColumnSpec(is_optional=True)] = None
    position: Annotated[str | None, ColumnSpec(is_optional=True, order=2)] = None
    size: Annotated[Size | None, ColumnSpec(is_optional=True, order=2)] = None
    changed_fraction: Annotated[float | None, ColumnSpec(is_optional=True, order=2)] = None
    cloud: Annotated[float | None, ColumnSpec(is_optional=True, order=2)] = None
    offset_x: Annotated[int | None, ColumnSpec(is_optional=True, order=2)] = None
    offset_y: Annotated[int | None, ColumnSpec(is_optional=True, order=2)] = None
    date_from: IntervalDate = None
    date_to: IntervalDate = None
    revision: RevisionField = None


class Finding(StrEnum):
    """How a building in an image relates to a register of known buildings."""

    CONFIRMED = "confirmed"
    UNREGISTERED = "unregistered"
    EXTENDED = "extended"
    MISSING = "missing"
    NOT_VISIBLE = "not_visible"


@dataclass(frozen=True)
class Building:
    """One row of a comparison with a register.

    Attributes:
        geometry: The detected outline of an unregistered building, the added parts of an
            extended one, and otherwise the register's outline.
        area_m2: The area of `geometry`.
        confidence: The confidence in `finding`, or None if the building is not visible.
        register_id: The register's id, or None for an unregistered building.
        tile_id: The tile that contains the building's centre, or None outside the grid.
    """

    geometry: MultiPolygon
    finding: Finding
    area_m2: float
    confidence: float | None
    register_id: str | None
    tile_id: Annotated[int | None, ColumnSpec(dtype=np.int64)]
