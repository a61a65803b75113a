"""The table in which triggers keep the model's version of each edited building."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsRectangle

from himec_qgis import bundle
from himec_qgis.layers.result_metadata import CLASS_FIELDS
from himec_qgis.layers.review_file import REJECTED, ReviewFile

DIRECTORY = bundle.RESOURCES / "review"
EDIT_LOG_PREFIX = "himec_edits_"
MIN_SHARED_FRACTION = 0.2
"""Outlines belong to one edit if they share this fraction of the smaller one's area."""


class EditLog:
    """The log of the layer `table`, which is a key of `CLASS_FIELDS`.

    Attributes:
        originals: The model's outline of each edited or deleted feature, by feature id.
        inserted_ids: The features that the user added.
    """

    def __init__(self, file: ReviewFile, table: str) -> None:
        self._file, self._table, self._name = file, table, f"{EDIT_LOG_PREFIX}{table}"
        self.originals: dict[int, QgsGeometry] = {}
        self.inserted_ids: set[int] = set()
        if file.list_fields(self._name):
            select = f"SELECT fid + 0 AS id, geom FROM {self._name} WHERE geom"  # nosec
            rows = file.run_sql(f"{select} NOT NULL")
            self.originals = {row.values["id"]: row.outline for row in rows}
            self.inserted_ids = {row.values["id"] for row in file.run_sql(f"{select} IS NULL")}

    def __contains__(self, fid: int) -> bool:
        return fid in self.originals or fid in self.inserted_ids

    @property
    def feature_ids(self) -> set[int]:
        """The ids of all logged features."""
        return {*self.originals, *self.inserted_ids}

    def start_logging(self) -> None:
        """Create the log and its triggers, which results of earlier releases lack."""
        present = self._file.list_fields(self._table)
        lines = (DIRECTORY / "model_fields.txt").read_text(encoding="utf-8").splitlines()
        columns = {name: sql_type for name, sql_type in map(str.split, lines) if name in present}
        template = (DIRECTORY / "edit_log.sql").read_text(encoding="utf-8")
        script = template.format(
            layer=self._table,
            class_field=CLASS_FIELDS[self._table],
            column_definitions=", ".join(map(" ".join, columns.items())),
            columns=", ".join(columns),
            old_values=", ".join(f"OLD.{name}" for name in columns),
        )
        for statement in script.split("\n\n"):
            self._file.run_sql(statement)

    def read_edited_outlines(self) -> dict[int, QgsGeometry]:
        """Return the present outline of each logged feature that still exists."""
        if not (self.originals or self.inserted_ids):
            return {}
        rows = self._file.run_sql(
            f"SELECT fid + 0 AS id, geom FROM {self._table} "  # nosec
            f"WHERE fid IN (SELECT fid FROM {self._name}) AND geom NOT NULL"
        )
        return {row.values["id"]: row.outline for row in rows}

    def reject_deleted(self) -> None:
        """Restore as rejected each deleted building, unless a merged or redrawn one replaced it."""
        edited = self.read_edited_outlines()
        for fid in self.originals.keys() - edited.keys():
            if not any(_are_overlapping(self.originals[fid], new) for new in edited.values()):
                self._restore_feature(fid)
                self._file.set_values(self._table, fid, {"review": REJECTED})

    def revert_edit(self, fid: int) -> list[QgsRectangle]:
        """Return to the model's output at a feature, with all parts of its split or merge.

        Returns:
            The extents of the outlines that were removed or restored.
        """
        edited = self.read_edited_outlines()
        group, pending = {fid}, [fid]
        while pending:
            current = pending.pop()
            for own, others in ((edited, self.originals), (self.originals, edited)):
                if current in own:
                    linked = {key for key in others if _are_overlapping(own[current], others[key])}
                    pending += linked - group
                    group |= linked
        versions = (edited, self.originals)
        boxes = [own[key].boundingBox() for own in versions for key in group & own.keys()]
        for key in group:
            self._restore_feature(key)
        return boxes

    def _restore_feature(self, fid: int) -> None:
        """Replace a feature with the model's version, if it has one, and clear its log entry."""
        table, condition = self._table, f"WHERE fid = {fid:d}"
        names = ", ".join(self._file.list_fields(self._name))
        original = f"SELECT {names} FROM {self._name} {condition}"  # nosec
        if fid in self.inserted_ids:
            statement = f"DELETE FROM {table} {condition}"  # nosec
        elif self._file.run_sql(f"SELECT 1 FROM {table} {condition}"):  # nosec
            # An update keeps the values of fields that the user added.
            statement = f"UPDATE {table} SET ({names}) = ({original}) {condition}"  # nosec
        else:
            statement = f"INSERT INTO {table} ({names}) {original}"
        self._file.run_sql(statement)
        self._file.run_sql(f"DELETE FROM {self._name} {condition}")  # nosec
        self._file.needs_reload = True
        self.originals.pop(fid, None)
        self.inserted_ids.discard(fid)


def _are_overlapping(first: QgsGeometry, second: QgsGeometry) -> bool:
    if not first.boundingBoxIntersects(second):
        return False
    shared_area = first.intersection(second).area()
    return bool(shared_area > MIN_SHARED_FRACTION * min(first.area(), second.area()))
