import sys

import pytest
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProcessingModelOutput,
    QgsRasterLayer,
    QgsRasterRange,
    QgsVectorLayer,
)

from himec_qgis.runtime.interpreter import build_child_environment
from tests.plugin.helpers import (
    add_parcels,
    create_large_raster,
    expect_error_code,
    has_child_process,
    read_captions,
)

ALGORITHM = "himec:describechanges"


@pytest.fixture
def parameters(pair, tmp_path):
    return {"BEFORE": pair[0], "AFTER": pair[1], "OUTPUT": str(tmp_path / "out.gpkg")}


@pytest.fixture
def describe(processing, parameters):
    return lambda feedback=None, **more: processing.run(
        ALGORITHM, parameters | more, feedback=feedback
    )


@pytest.mark.parametrize("suffix", ["gpkg", "shp"])
def test_describe_gives_same_captions_as_command(describe, command_output, tmp_path, suffix):
    output = str(tmp_path / f"out.{suffix}")
    results = describe(OUTPUT=output)
    assert results["OUTPUT"] == output
    assert results["TILES"] == 12
    assert read_captions(output) == read_captions(command_output)


@pytest.mark.single_qgis
def test_footprints_and_sensitivity_reach_the_runtime(describe, parameters):
    results = describe(SENSITIVITY=0.3)
    buildings = QgsVectorLayer(results["FOOTPRINTS"])
    assert buildings.featureCount() == results["APPEARED"] + results["REMOVED"] == 14
    stored = gdal.OpenEx(parameters["OUTPUT"])
    assert '"sensitivity": 0.3' in stored.GetLayer("tiles").GetMetadataItem("HIMEC")
    assert describe(WITH_FOOTPRINTS=False, OUTPUT="TEMPORARY_OUTPUT")["FOOTPRINTS"] is None


def test_describe_has_an_output_for_obscured_tiles():
    algorithm = QgsApplication.processingRegistry().algorithmById(ALGORITHM)
    assert algorithm.outputDefinition("OBSCURED").type() == "outputNumber"


def test_every_algorithm_has_help():
    algorithms = QgsApplication.processingRegistry().providerById("himec").algorithms()
    assert len(algorithms) == 16
    for algorithm in algorithms:
        assert len(algorithm.shortHelpString()) > 50, algorithm.name()


def test_describe_help_states_model_licence():
    algorithm = QgsApplication.processingRegistry().algorithmById(ALGORITHM)
    assert "Academic use only" in algorithm.shortHelpString()


def test_describe_accepts_extent_in_another_crs(describe):
    results = describe(EXTENT="3.0015,3.0018,0.9040,0.9043 [EPSG:4326]", OUTPUT="TEMPORARY_OUTPUT")
    assert list(read_captions(results["OUTPUT"])) == [1]


def test_describe_uses_selected_mask_features_with_invalid_rings(describe):
    parcels = add_parcels()
    parcels.selectByIds([2])
    assert list(read_captions(describe(MASK=parcels)["OUTPUT"])) == [1, 8]
    selection = QgsProcessingFeatureSourceDefinition(parcels.id(), True)
    assert list(read_captions(describe(MASK=selection, OVERWRITE=True)["OUTPUT"])) == [8]


def test_describe_uses_bands_and_crs_of_layer(describe, pair, command_output, tmp_path):
    path = str(tmp_path / "reversed.tif")
    gdal.Translate(
        path,
        pair[1],
        bandList=[3, 2, 1],
        outputSRS="EPSG:32611",
        options=["-colorinterp", "red,green,blue"],
    )
    after = QgsRasterLayer(path)
    after.setCrs(QgsCoordinateReferenceSystem("EPSG:32631"))
    after.renderer().setRedBand(3)
    after.renderer().setBlueBand(1)
    assert read_captions(describe(AFTER=after)["OUTPUT"]) == read_captions(command_output)


def test_describe_output_feeds_next_algorithm_in_model(processing, pair):
    source = QgsProcessingModelChildParameterSource
    model = QgsProcessingModelAlgorithm("changed tiles")
    first = QgsProcessingModelChildAlgorithm(ALGORITHM)
    first.setChildId("describe")
    second = QgsProcessingModelChildAlgorithm("native:extractbyexpression")
    second.setChildId("extract")
    for name, path in zip(("BEFORE", "AFTER"), pair):
        first.addParameterSources(name, [source.fromStaticValue(path)])
    second.addParameterSources("INPUT", [source.fromChildOutput("describe", "OUTPUT")])
    second.addParameterSources("EXPRESSION", [source.fromStaticValue("changed AND removed > 0")])
    output = QgsProcessingModelOutput("gone")
    output.setChildId("extract")
    output.setChildOutputName("OUTPUT")
    second.setModelOutputs({"gone": output})
    model.addChildAlgorithm(first)
    model.addChildAlgorithm(second)
    model.updateDestinationParameters()
    name = model.destinationParameterDefinitions()[0].name()
    context = QgsProcessingContext()
    assert list(read_captions(processing.run(model, {name: "memory:"}, context=context)[name])) == [
        8
    ]


@pytest.mark.single_qgis
def test_describe_rejects_extent_outside_rasters(describe):
    with expect_error_code("empty_region") as feedback:
        describe(feedback, EXTENT="0,10,0,10 [EPSG:32631]")


@pytest.mark.single_qgis
def test_describe_names_overwrite_parameter_when_output_exists(describe, result):
    with expect_error_code("output_exists", match="Overwrite") as feedback:
        describe(feedback, OUTPUT=result.source())


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        ("", "not installed yet"),
        ("/no/python", "does not exist"),
        (sys.executable, "No module named"),
    ],
)
def test_describe_names_cause_when_runtime_is_unusable(describe, monkeypatch, python, cause):
    monkeypatch.setenv("HIMEC_PYTHON", python)
    with pytest.raises(QgsProcessingException, match=cause):
        describe()


@pytest.mark.single_qgis
def test_cancel_stops_the_child_and_keeps_the_finished_tiles(describe, parameters, pair, tmp_path):
    feedback = QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda percent: percent and feedback.cancel())
    with pytest.raises(QgsProcessingException, match="Cancelled"):
        describe(
            feedback,
            BEFORE=create_large_raster(pair[0], tmp_path),
            AFTER=create_large_raster(pair[1], tmp_path),
        )
    assert not has_child_process()
    assert 0 < len(read_captions(parameters["OUTPUT"])) < 4800


def test_describe_uses_nodata_of_layer(describe, pair, tmp_path):
    file = gdal.Translate(str(tmp_path / "filled.tif"), pair[1])
    file.WriteRaster(0, 0, 300, 256, b"\x07" * (300 * 256 * 3))
    del file
    after = QgsRasterLayer(str(tmp_path / "filled.tif"))
    for band in (1, 2, 3):
        after.dataProvider().setUserNoDataValue(band, [QgsRasterRange(7, 7)])
    tiles = QgsVectorLayer(describe(AFTER=after)["OUTPUT"])
    assert [round(tiles.getFeature(fid)["coverage"], 2) for fid in (1, 2, 3)] == [0, 0.83, 1]


def test_child_environment_omits_qgis_paths():
    of_qgis = [
        "PIP_USER",
        "PIP_TARGET",
        "PYTHONHOME",
        "PYTHONEXECUTABLE",
        "PROJ_LIB",
        "GDAL_DATA",
        "DYLD_LIBRARY_PATH",
    ]
    environment = build_child_environment(
        dict.fromkeys([*of_qgis, "PYTHONPATH", "HTTPS_PROXY"], "qgis")
    )
    assert [name for name, value in environment.items() if value == "qgis"] == ["HTTPS_PROXY"]


@pytest.mark.single_qgis
def test_qgis_never_loads_the_runtimes_libraries(describe):
    describe()
    assert not {"model_runtime", "onnxruntime", "rasterio", "torch"} & sys.modules.keys()
