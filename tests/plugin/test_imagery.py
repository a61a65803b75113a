"""Raster formats through QGIS, and the layers that only QGIS can read."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)

from himec_qgis.layers.sources import get_redacted_name, needs_staging
from tests.plugin.conftest import run_runtime
from tests.plugin.helpers import add_parcels, expect_error_code, read_captions
from tests.plugin.map_server import MapServer, build_source
from tests.support.agreement import MIN_AGREEMENT, compute_agreement
from tests.support.servers import create_file_responder, serve_http

SCENES_EXTENT = "500001,501023,3348977,3349999 [EPSG:32614]"
SAMPLE_EXTENT = "500001,500511,99617,99999 [EPSG:32631]"
# QGIS differs from the command only in how it opens layers, which these forms cover.
QGIS_FORMS = ["infrared as alpha", "8 bands by names", "paletted", "in a zip"]


@pytest.fixture(scope="module")
def forms(real_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("former för 影像")
    run_runtime("tests.support.forms", real_data, directory, "clean", "cog", *QGIS_FORMS)
    yield json.loads((directory / "forms.json").read_text())
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def describe(processing, tmp_path_factory):
    def describe(before, after, feedback=None, **extra_parameters):
        output = str(tmp_path_factory.mktemp("out") / "out.gpkg")
        parameters = {"BEFORE": before, "AFTER": after, "OUTPUT": output} | extra_parameters
        return processing.run("himec:describechanges", parameters, feedback=feedback)

    return describe


def read_decisions(path):
    tiles = QgsVectorLayer(str(path)).getFeatures()
    return {
        (tile["row"], tile["col"]): tile["changed"] if tile["status"] == "ok" else None
        for tile in tiles
    }


@pytest.fixture(scope="module")
def clean(forms, tmp_path_factory):
    output = tmp_path_factory.mktemp("clean") / "out.gpkg"
    run_runtime("model_runtime", "describe", *forms["clean"], "-o", output)
    return read_decisions(output)


def test_describe_agrees_with_clean_pair_for_each_way_of_opening_a_file(describe, forms, clean):
    agreements = {
        name: compute_agreement(
            name, read_decisions(describe(*map(QgsRasterLayer, forms[name]))["OUTPUT"]), clean
        )
        for name in QGIS_FORMS
    }
    assert {
        name: fraction for name, fraction in agreements.items() if fraction < MIN_AGREEMENT
    } == {}


@pytest.mark.parametrize(
    "service", [pytest.param("xyz", marks=pytest.mark.single_qgis), "wms", "wmts"]
)
def test_describe_agrees_with_clean_pair_for_web_layer(describe, forms, clean, service):
    with serve_http(MapServer(forms["clean"])) as host:
        after = QgsRasterLayer(build_source(service, host, 1), "after", "wms")
        output = describe(forms["clean"][0], after, EXTENT=SCENES_EXTENT)["OUTPUT"]
    assert compute_agreement(service, read_decisions(output), clean) >= MIN_AGREEMENT


@pytest.fixture
def web(pair):
    server = MapServer(pair)
    with serve_http(server) as host:
        server.layer = lambda date, **options: QgsProject.instance().addMapLayer(
            QgsRasterLayer(build_source("xyz", host, date, **options), "web", "wms")
        )
        yield server


def test_staging_web_layers_leaves_no_credentials_or_files(
    processing, describe, web, tmp_path, monkeypatch
):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    feedback, report = QgsProcessingFeedback(), tmp_path / "report.html"
    outputs = describe(web.layer(0), web.layer(1), feedback, EXTENT=SAMPLE_EXTENT)
    assert outputs["APPEARED"] == 11
    assert outputs["REMOVED"] == 3
    processing.run("himec:changereport", {"RESULT": outputs["OUTPUT"], "OUTPUT": str(report)})
    assert report.read_text(encoding="utf-8").count("<polygon") >= 14
    assert (
        b"secret"
        not in feedback.textLog().encode()
        + report.read_bytes()
        + Path(outputs["OUTPUT"]).read_bytes()
    )
    assert not list((tmp_path / "temp").iterdir())


@pytest.mark.parametrize("fault", ["failed", "blank"])
def test_staging_treats_missing_web_tiles_as_nodata(describe, web, pair, fault):
    # From 160 m into the drawn scene eastwards.
    web.fault = lambda west, north: fault if west > 334_100 else None
    changed = read_decisions(describe(pair[0], web.layer(1), EXTENT=SAMPLE_EXTENT)["OUTPUT"])
    assert [changed[row, col] for row in range(3) for col in (0, 3)] == [
        False,
        None,
        False,
        None,
        True,
        None,
    ]


def test_describe_rejects_unusable_web_layer_with_cause(describe, web, pair, result):
    after = web.layer(1)
    with pytest.raises(QgsProcessingException, match="needs a region"):
        describe(pair[0], after)
    with pytest.raises(QgsProcessingException, match="over 1,000,000 tiles"):
        describe(web.layer(0), after, EXTENT="0,9,0,9 [EPSG:4326]")
    with expect_error_code("coarse_imagery", match=r"9\.5\d m") as feedback:
        describe(pair[0], web.layer(1, max_zoom=14), feedback, EXTENT=SAMPLE_EXTENT)
    with expect_error_code("output_exists") as feedback:
        describe(pair[0], after, feedback, EXTENT=SAMPLE_EXTENT, OUTPUT=result.source())
    assert not web.requests
    web.fault = lambda west, north: "failed"
    with pytest.raises(QgsProcessingException, match="gave no imagery"):
        describe(pair[0], after, MASK=add_parcels())


def test_staging_keeps_native_pixels_of_qgis_only_file(describe, pair, command_output):
    for date, path in enumerate(pair):
        gdal.Translate(f"/vsimem/{date}.tif", path)
    layers = [QgsRasterLayer(f"/vsimem/{date}.tif") for date in (0, 1)]
    assert read_captions(describe(*layers)["OUTPUT"]) == read_captions(command_output)


@pytest.mark.single_qgis
def test_result_omits_token_of_http_cog(describe, forms, clean):
    paths = list(map(Path, forms["cog"]))
    with serve_http(create_file_responder(paths[0].parent)) as host:
        layers = [
            QgsRasterLayer(f"/vsicurl/http://{host}/{path.name}?token=secret") for path in paths
        ]
        output = describe(*layers)["OUTPUT"]
    assert compute_agreement("cog", read_decisions(output), clean) >= MIN_AGREEMENT
    assert b"secret" not in Path(output).read_bytes()


@pytest.mark.single_qgis
def test_describe_rejects_upsampled_ten_metre_wms(describe, forms, tmp_path):
    coarse = str(tmp_path / "sentinel.tif")
    gdal.Translate(coarse, forms["clean"][1], xRes=10, yRes=10, resampleAlg="average")
    with serve_http(MapServer([coarse])) as host:
        after = QgsRasterLayer(build_source("wms", host, 0), "after", "wms")
        extent = "500200,500500,3349500,3349800 [EPSG:32614]"
        with expect_error_code("coarse_imagery") as feedback:
            describe(forms["clean"][0], after, feedback, EXTENT=extent)


def test_processing_history_omits_credentials(web, pair):
    algorithm = QgsApplication.processingRegistry().createAlgorithmById("himec:describechanges")
    context, layer = QgsProcessingContext(), web.layer(1)
    context.setProject(QgsProject.instance())
    for value in (layer, layer.id(), layer.source(), f"{pair[1]}|credential:KEY=secret"):
        parameters = {"BEFORE": pair[0], "AFTER": value, "MASK": "a.gpkg|password=secret"}
        for form in ("asPythonCommand", "asMap", "asQgisProcessCommand"):
            if hasattr(algorithm, form):
                text = str(getattr(algorithm, form)(parameters, context))
                assert "secret" not in text
                assert "before.tif" in text


@pytest.mark.single_qgis
def test_staging_fetches_only_overlap_of_large_region(describe, web, pair):
    assert describe(pair[0], web.layer(1), EXTENT="2,4,0,2 [EPSG:4326]")["APPEARED"] == 11
    # The overlap with registration's margin of a kilometre. The region has two million web tiles.
    assert len(web.requests) < 350


def test_get_redacted_name_is_distinct_and_omits_credentials(pair):
    sources = [
        f"{pair[0]}|credential:KEY=secret",
        *(f"/vsizip/{pair[0]}.zip/get?token=secret&year={year}" for year in (2016, 2020)),
    ]
    layers = list(map(QgsRasterLayer, sources))
    names = set(map(get_redacted_name, layers))
    assert len(names) == 3
    assert "secret" not in str(names)
    assert needs_staging(layers[0])


@pytest.mark.single_qgis
def test_describe_assumes_or_requires_bands_if_unnamed(describe, pair, command_output, tmp_path):
    def write_unnamed_bands(count):
        path = str(tmp_path / f"{count}.tif")
        options = [
            "-b",
            "1",
            "-b",
            "2",
            *["-b", "3"] * (count - 2),
            "-colorinterp",
            ",".join(["undefined"] * count),
        ]
        gdal.Translate(path, pair[1], options=[*options, "-co", "PHOTOMETRIC=MINISBLACK"])
        return path

    feedback = QgsProcessingFeedback()
    describe(pair[0], write_unnamed_bands(4), feedback)
    assert "bands 1, 2, 3 are taken for red" in feedback.textLog()
    with expect_error_code("ambiguous_bands", match="Symbology") as feedback:
        describe(pair[0], write_unnamed_bands(8), feedback)
    assert read_captions(
        describe(pair[0], write_unnamed_bands(8), AFTER_BANDS="1,2,3")["OUTPUT"]
    ) == read_captions(command_output)


@pytest.mark.single_qgis
def test_reversed_dates_are_refused_unless_allowed(describe, pair, tmp_path):
    paths = [str(tmp_path / name) for name in ("2020.tif", "2016.tif")]
    for path, source in zip(paths, pair):
        gdal.Translate(path, source, srcWin=[0, 0, 256, 256])
    with expect_error_code("reversed_dates", match="tick Allow reversed dates") as feedback:
        describe(*paths, feedback)
    assert len(read_decisions(describe(*paths, ALLOW_REVERSED_DATES=True)["OUTPUT"])) == 1


@pytest.mark.single_qgis
def test_jpeg_collar_of_a_staged_layer_is_no_data(describe, pair):
    dataset = gdal.Translate("", pair[1], format="MEM", srcWin=[0, 0, 512, 256])
    dataset.WriteRaster(0, 0, 250, 256, bytes(3 * 250 * 256))
    options = ["COMPRESS=JPEG", "PHOTOMETRIC=YCBCR", "JPEG_QUALITY=70"]
    gdal.Translate("/vsimem/collar.tif", dataset, creationOptions=options)
    decisions = read_decisions(describe(pair[0], QgsRasterLayer("/vsimem/collar.tif"))["OUTPUT"])
    assert [key for key, changed in decisions.items() if changed is None] == [(0, 0)]
