"""The pseudo-translation of `make translations`, loaded as QGIS loads a language."""

import ast

import pytest
from qgis.core import QgsApplication, QgsSettings
from qgis.PyQt.QtWidgets import QAbstractButton, QLabel

from himec_qgis import classFactory, i18n
from tools import translations


@pytest.fixture
def pseudo_locale(monkeypatch, tmp_path):
    translations.build_pseudo_translation(tmp_path)
    monkeypatch.setattr(i18n, "TRANSLATIONS_DIRECTORY", tmp_path)
    QgsSettings().setValue("locale/overrideFlag", True)
    QgsSettings().setValue("locale/userLocale", f"{translations.PSEUDO_LOCALE}_GB")
    plugin = classFactory(None)
    yield
    plugin.unload()
    QgsSettings().remove("locale")


def test_panel_shows_pseudo_translation_on_every_label_and_button(pseudo_locale, panel):
    widgets = panel.tabs.findChildren((QAbstractButton, QLabel))
    # QGIS's and Qt's own buttons have their own translations.
    texts = {widget.text() for widget in widgets} - {"", "…", "OK", "&OK", "Cancel", "&Cancel"}
    assert "«Describe cha&nges»" in texts
    # A file widget shows its path as a link.
    assert {text for text in texts if not text.startswith(("«", "<a href="))} == set()


def test_algorithm_parameters_show_pseudo_translation(pseudo_locale):
    algorithm = QgsApplication.processingRegistry().createAlgorithmById("himec:describechanges")
    labels = [parameter.description() for parameter in algorithm.parameterDefinitions()]
    assert "«Sensitivity»" in labels
    assert [label for label in labels if not label.startswith("«")] == []


def test_tr_is_never_called_with_a_computed_string():
    # A name or an attribute is a text from the schema.
    extractable_types = (ast.Constant, ast.Name, ast.Attribute)
    arguments = translations.iter_tr_arguments()
    computed = [ast.unparse(node) for node in arguments if not isinstance(node, extractable_types)]
    assert computed == []
