"""Stores the QGIS style of a zone summary, in which changed zones stand out from the imagery."""

from pathlib import Path
from xml.etree import ElementTree  # nosec: only the bundled style is parsed

from model_runtime.core.resources import RESOURCES
from model_runtime.geo import geopackage
from model_runtime.geo.geopackage import quote_identifier

SET_GEOMETRY_COLUMN = """
    UPDATE layer_styles SET f_geometry_column =
        (SELECT column_name FROM gpkg_geometry_columns WHERE table_name = :layer)
    WHERE f_table_name = :layer"""


def store_zone_style(
    path: Path, layer: str, change_fields: list[str], stored_names: dict[str, str]
) -> None:
    """Store `resources/styles/zones.qml` as the default style of a layer.

    Args:
        path: The GeoPackage.
        layer: The zone summary.
        change_fields: The summary's fields that count changed buildings.
        stored_names: The name in `layer` of each of the summary's fields.
    """
    qml = (RESOURCES / "styles" / "zones.qml").read_text(encoding="utf-8")
    root = ElementTree.fromstring(qml)  # nosec
    (renderer,) = root.findall("renderer-v2")
    (categories,) = renderer.findall("categories")
    names = {field: quote_identifier(name) for field, name in stored_names.items()}
    change_count = " + ".join(names[field] for field in change_fields)
    conditions = {}
    for category in list(categories):
        value = category.attrib["value"]
        if value in names:
            conditions[value] = f"{names[value]} > 0"
        elif value in ("unpermitted", "uncertain"):
            categories.remove(category)
    conditions |= {"changed": f"{change_count} > 0", "unchanged": f"{change_count} = 0"}
    cases = " ".join(f"WHEN {condition} THEN '{value}'" for value, condition in conditions.items())
    renderer.set("attr", f"CASE {cases} ELSE 'unknown' END")
    style = f"{qml.splitlines()[0]}\n{ElementTree.tostring(root, encoding='unicode')}"
    geopackage.store_style(path, layer, style, replace_existing=True)
    with geopackage.open_transaction(path) as database:
        database.execute(SET_GEOMETRY_COLUMN, {"layer": layer})
