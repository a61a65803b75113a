"""What QGIS sees of a user's GeoPackage into which the runtime writes."""

import os
import subprocess

import pytest
from qgis.core import QgsFeatureRequest, QgsVectorFileWriter, QgsVectorLayer

from himec_qgis.runtime.interpreter import child_environment
from tests.plugin.helpers import add_parcels

# Exits without cleaning up, in a transaction that has spilled pages to disk.
KILLED_WRITE = """
import os, sys
from pathlib import Path
from model_runtime.geo import geopackage
path = Path(sys.argv[1])
with geopackage.enable_wal(path), geopackage.transaction(path) as database:
    database.execute("PRAGMA cache_size = 1")
    database.execute("CREATE TABLE unfinished AS SELECT zeroblob(1000000)")
    os._exit(9)
"""


@pytest.fixture
def city_path(tmp_path):
    path, parcels = str(tmp_path / "city.gpkg"), add_parcels()
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.layerName = "parcels"
    QgsVectorFileWriter.writeAsVectorFormatV3(parcels, path, parcels.transformContext(), options)
    return path


def count_features(layer):
    return len(list(layer.getFeatures(QgsFeatureRequest(layer.extent()))))


def test_layers_open_after_a_killed_write(city_path):
    command = [os.environ["HIMEC_PYTHON"], "-c", KILLED_WRITE, city_path]
    assert subprocess.run(command, env=child_environment(os.environ)).returncode == 9
    assert count_features(QgsVectorLayer(f"{city_path}|layername=parcels")) == 2


def test_an_open_layer_stays_readable_after_a_run(processing, pair, city_path):
    parcels = QgsVectorLayer(f"{city_path}|layername=parcels")
    assert count_features(parcels) == 2
    parameters = {"BEFORE": pair[0], "AFTER": pair[1], "OUTPUT": city_path}
    tiles = QgsVectorLayer(processing.run("himec:describechanges", parameters)["OUTPUT"])
    assert count_features(parcels) == 2
    assert count_features(tiles) == 12
    assert tiles.renderer().type() != "singleSymbol"
