"""Upgrades the manifests of earlier releases, in memory."""

from typing import Any

from model_runtime.core.manifest import Architecture, ModelKind

# Formats 1 and 2 do not list their classes. These lists describe stored weights, so they must
# not follow later edits to `change_classes` and `scene_classes`.
_LEGACY_CLASSES = {
    Architecture.HIMEC: {
        "tags": (
            *("changed", "road_built", "road_removed", "land_cover", "cleared", "wooded", "bare"),
            *("roadside", "both_sides", "rows", "parking", "crossroad", "was_water"),
            *("was_forest", "was_paving", "was_open", "now_water", "now_forest", "now_paving"),
            "now_open",
        ),
        "attribute_tags": (
            *("road_built", "road_removed", "cleared", "wooded", "bare", "roadside"),
            *("both_sides", "rows", "parking", "crossroad", "was_water", "was_forest"),
            *("was_paving", "was_open", "now_water", "now_forest", "now_paving", "now_open"),
        ),
        "masks": [
            {"name": "appeared", "color": "#e69f00"},
            {"name": "removed", "color": "#56b4e9"},
        ],
    },
    Architecture.CAPTION_ONLY: {},
    Architecture.SCENE_CAPTIONER: {
        "scenes": (
            *("farmland", "airport", "baseball diamond", "beach", "buildings", "chaparral"),
            *("dense residential", "forest", "freeway", "golf course", "harbor", "intersection"),
            *("medium residential", "mobile home park", "overpass", "parking lot", "river"),
            *("runway", "sparse residential", "storage tanks", "tennis courts", "open land"),
            "other",
        ),
        "objects": (
            *("airplane", "bare-soil", "buildings", "cars", "chaparral", "court", "dock"),
            *("field", "grass", "mobile-home", "pavement", "sand", "sea", "ship", "tanks"),
            *("trees", "water"),
        ),
    },
}


def upgrade_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Return the decoded JSON of a manifest of any supported format, with the current keys.

    Format 1 has only change models. Format 2 adds `kind`, and the caption-only network.
    Format 3 adds `architecture` and `classes`. Format 4 adds `gate_margin`, and splits the vision
    graph of a model that segments each date; `sha256` shows which graphs a model has.
    """
    if content["format_version"] < 3:
        content = _upgrade_to_format_3(content)
    if content["format_version"] < 4:
        content = _upgrade_to_format_4(content)
    return content


def _upgrade_to_format_4(content: dict[str, Any]) -> dict[str, Any]:
    return content | {"gate_margin": None}


def _upgrade_to_format_3(content: dict[str, Any]) -> dict[str, Any]:
    kind = content.get("kind", ModelKind.CHANGE)
    if kind == ModelKind.SCENES:
        architecture = Architecture.SCENE_CAPTIONER
    elif content["network"].get("grounded", True):
        architecture = Architecture.HIMEC
    else:
        architecture = Architecture.CAPTION_ONLY
    return content | {
        "kind": kind,
        "architecture": architecture.value,
        "classes": _LEGACY_CLASSES[architecture],
    }
