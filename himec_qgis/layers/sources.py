"""Classifies raster layer sources, and names them without their credentials."""

from __future__ import annotations

import hashlib
import re
from itertools import count
from pathlib import Path, PurePosixPath

from qgis.core import QgsProviderRegistry, QgsRasterLayer
from qgis.PyQt.QtCore import QUrl

from himec_qgis.bundle import load_pattern

QGIS_ONLY_SOURCE = re.compile(r"(?i)\.(ecw|sid)$|^PG:|^/vsimem/|authcfg=|\|credential:")
# A layer keeps its name when its signature is renewed.
CREDENTIALS = load_pattern("login")


def get_source_path(source: str) -> str:
    """Return `source` without its `|option` suffixes."""
    return source.split("|")[0]


def find_unused_path(template: Path) -> Path:
    """Return `template` with the lowest suffix `_N` on its stem that does not exist."""
    numbered = (template.with_stem(f"{template.stem}_{number}") for number in count(1))
    return next(path for path in numbered if not path.exists())


def needs_staging(layer: QgsRasterLayer) -> bool:
    """Return whether only QGIS, and not the runtime's GDAL, can read `layer`."""
    return layer.providerType() != "gdal" or bool(QGIS_ONLY_SOURCE.search(layer.source()))


def is_plain_file(layer: QgsRasterLayer) -> bool:
    """Return whether `layer` is a local file that the runtime can read."""
    return not needs_staging(layer) and Path(get_source_path(layer.source())).is_file()


def get_redacted_name(layer: QgsRasterLayer) -> str:
    """Return a host, table or file name and a hash, since any part of a URL may be a secret."""
    parts = QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    for key in ("username", "password", "authcfg", "credentialOptions"):
        parts.pop(key, None)
    file = PurePosixPath(CREDENTIALS.sub("", str(parts.get("path", ""))).split("?")[0])
    file_name = file.name if file.suffix else ""
    label = QUrl(str(parts.get("url", ""))).host() or parts.get("table") or file_name
    address = CREDENTIALS.sub("", str(sorted(parts.items()) or layer.source()))
    digest = hashlib.sha256(address.encode()).hexdigest()[:6]
    return f"{label or layer.providerType()} (layer {digest})"
