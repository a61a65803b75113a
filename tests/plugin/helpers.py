import os
import re
import time
import zlib
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pytest
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsFeature,
    QgsGeometry,
    QgsPointXY,
    QgsProcessingException,
    QgsProject,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication

from himec_qgis.runtime.child import EventFeedback

MARKUP = "[% 6 * 7 %] <b>"
LARGE_KEY = 120340560780901237
PERMITS = "Permits of the county\n\nPermit no;APN;Issued\nB-1;7;25.03.2018\n"

# Boxes in degrees, well inside the synthetic scene's tiles 1 and 8.
IN_TILE_1 = "POLYGON((3.0015 0.9040, 3.0018 0.9040, 3.0018 0.9043, 3.0015 0.9043, 3.0015 0.9040))"
IN_TILE_8 = "POLYGON((3.0003 0.9017, 3.0006 0.9020, 3.0006 0.9017, 3.0003 0.9020, 3.0003 0.9017))"


def read_captions(source):
    layer = source if isinstance(source, QgsVectorLayer) else QgsVectorLayer(str(source))
    return {tile["tile_id"]: tile["caption"] for tile in layer.getFeatures()}


def add_parcels():
    """Add a layer of two polygons in degrees, of which the second crosses itself."""
    layer = QgsVectorLayer("Polygon?crs=EPSG:4326", "parcels", "memory")
    for wkt in (IN_TILE_1, IN_TILE_8):
        feature = QgsFeature()
        feature.setGeometry(QgsGeometry.fromWkt(wkt))
        layer.dataProvider().addFeature(feature)
    return QgsProject.instance().addMapLayer(layer)


def create_parcels():
    """The north and the south of the synthetic scene, which both change, and a distant parcel."""
    fields = "field=apn:string&field=owner:string&field=deed:long"
    layer = QgsVectorLayer(f"Polygon?crs=EPSG:32631&{fields}", "parcels", "memory")
    for apn, south in (("007", 99_808), (MARKUP, 99_616), ("009", 90_000)):
        feature = QgsFeature(layer.fields())
        feature.setAttributes([apn, "=1+1", LARGE_KEY])
        ring = [(500_000, south), (500_512, south), (500_512, south + 192), (500_000, south + 192)]
        points = ", ".join(f"{x} {y}" for x, y in [*ring, ring[0]])
        feature.setGeometry(QgsGeometry.fromWkt(f"POLYGON(({points}))"))
        layer.dataProvider().addFeature(feature)
    return layer


def create_large_raster(path, directory):
    """Return a virtual raster of 4,800 tiles, for a job that lasts until it is cancelled.

    It repeats the image at `path`, since the runtime refuses an enlarged one.
    """
    target, source = str(directory / f"{Path(path).stem}.vrt"), gdal.Open(path)
    width, height = source.RasterXSize, source.RasterYSize
    dataset = gdal.GetDriverByName("VRT").Create(target, 20 * width, 20 * height, 3)
    dataset.SetProjection(source.GetProjection())
    dataset.SetGeoTransform(source.GetGeoTransform())
    size = f'xSize="{width}" ySize="{height}"'
    for index in (1, 2, 3):
        band = dataset.GetRasterBand(index)
        band.SetColorInterpretation(source.GetRasterBand(index).GetColorInterpretation())
        for row, col in product(range(20), repeat=2):
            xml = f"""<SimpleSource>
                <SourceFilename>{path}</SourceFilename><SourceBand>{index}</SourceBand>
                <SrcRect xOff="0" yOff="0" {size}/>
                <DstRect xOff="{col * width}" yOff="{row * height}" {size}/>
            </SimpleSource>"""
            band.SetMetadataItem("source", xml, "new_vrt_sources")
    dataset.FlushCache()
    return target


@contextmanager
def expect_error_code(code, match=None):
    """Yield the feedback for a run that must fail with the runtime's error `code`."""
    # QGIS raises a new exception from the message alone, so the code is read from the event.
    events = []
    feedback = EventFeedback()
    feedback.event_received.connect(events.append)
    with pytest.raises(QgsProcessingException, match=match):
        yield feedback
    assert [event["code"] for event in events if event["event"] == "error"] == [code]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        QgsApplication.processEvents()
        time.sleep(0.01)


def has_child_process():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def click_map(canvas, x, y, button=Qt.MouseButton.LeftButton):
    pixel = canvas.getCoordinateTransform().transform(QgsPointXY(x, y)).toQPointF().toPoint()
    QTest.mouseClick(canvas.viewport(), button, pos=pixel)


def answer_question(text):
    """Click this button of the message box that is about to open."""

    def click():
        if (box := QApplication.activeModalWidget()) is None:
            QTimer.singleShot(10, click)
        else:
            next(button for button in box.buttons() if text in button.text()).click()

    click()


def build_index_variables(address):
    """Return the variables that make `address` pip's only index."""
    blank = dict.fromkeys(("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "no_proxy", "NO_PROXY"), "")
    return blank | {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": address, "PIP_RETRIES": "1"}


def count_pdf_pages(path):
    return len(re.findall(rb"/Type /Page\b", Path(path).read_bytes()))


def read_pdf_text(path):
    """Return the text of a PDF that Qt wrote, whose fonts map glyph ids to Unicode."""
    content = Path(path).read_bytes()
    objects = dict(re.findall(rb"(?s)\n(\d+) 0 obj\n(.*?)endobj", content))

    def read_stream(number):
        data = objects[number].partition(b"stream\n")[2]
        return zlib.decompressobj().decompress(data) if b"/FlateDecode" in objects[number] else data

    def read_character(font, glyph):
        cmap = read_stream(re.search(rb"/ToUnicode (\d+)", objects[font])[1])
        characters = re.findall(rb"<(\w{4})>", re.search(rb"(?s)\[(.*?)\]", cmap)[1])
        return chr(int(characters[int(glyph, 16) - 1], 16))

    characters = []
    for number in re.findall(rb"/Contents (\d+)", content):
        for font, run in re.findall(rb"(?s)/F(\d+) \d+ Tf(.*?)ET", read_stream(number)):
            characters += [read_character(font, glyph) for glyph in re.findall(rb"<(\w{4})>", run)]
    return re.sub(r"\s", " ", "".join(characters))
