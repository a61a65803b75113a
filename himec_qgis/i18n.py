"""Looks up translations. `tools/translations.py` extracts the strings."""

from qgis.core import QgsApplication
from qgis.PyQt.QtCore import QCoreApplication, QTranslator

from himec_qgis import bundle

CONTEXT = "HIMEC"
TRANSLATIONS_DIRECTORY = bundle.RESOURCES / "i18n"


def tr(text: str) -> str:
    """Translate `text`, which must be a string literal or a text from `resources/schema`."""
    return str(QCoreApplication.translate(CONTEXT, text))


def load_translator() -> QTranslator:
    """Return the translator for QGIS's locale, which is empty if the plugin has none."""
    translator = QTranslator()
    # Qt falls back from himec_de_AT.qm to himec_de.qm.
    translator.load(f"himec_{QgsApplication.locale()}", str(TRANSLATIONS_DIRECTORY))
    return translator
