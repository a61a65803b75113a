import shutil
import subprocess
import sys

import numpy as np
import pyogrio
import pytest
import shapely

from model_runtime import HimecError, compare_with_register, review_buildings
from model_runtime.core.errors import (
    ForeignOutputError,
    OutputExistsError,
    ResumeMismatchError,
    ReviewedOutputError,
    UnsupportedModelError,
)
from model_runtime.datasets.synthetic.rendering import House
from model_runtime.pipeline.register.segmentation import LogitPredictor
from model_runtime.results.buildings import read_findings
from tests.support.rasters import (
    create_map_box,
    read_features,
    write_raster,
    write_shapes,
    write_sheet,
)

# The synthetic scene's first two tiles have houses on these plots in its later image.
HOUSES = [(0, plot) for plot in (0, 1, 2, 3, 5, 6)] + [(1, plot) for plot in (2, 3, 4, 5)]
OMITTED = HOUSES[1]
INVENTED = (0, 7)
OUTSIDE = (-2, 0)
REGISTERED = [INVENTED, OUTSIDE, *(house for house in HOUSES if house != OMITTED)]
# `os._exit` skips all cleanup, as a kill does. The first tile is committed by then.
KILLED_RUN = """
import os, sys
from model_runtime.pipeline.register import run
run.SAVE_INTERVAL_SECONDS = -1
run.compare_with_register(*sys.argv[1:], on_progress=lambda fraction: fraction and os._exit(9))
"""


def create_plot_outline(col, plot):
    x = 256 * col + 38 + 60 * (plot % 4)
    y = 128 + (60 if plot > 3 else -60)
    _, parts = House(x, y, 128, seed=abs(10 * col + plot)).sample_roof()
    corners = np.array([(x - dx, y - dy, x + dx, y + dy) for x, y, dx, dy in parts]).round()
    return shapely.union_all([create_map_box(*box) for box in corners])


def list_rows(path):
    rows = pyogrio.raw.read(path, layer="buildings")[3]
    return list(zip(*(rows[index].tolist() for index in (0, 1, 3)), strict=True))


@pytest.fixture(scope="module")
def inputs(pixels, tmp_path_factory):
    directory = tmp_path_factory.mktemp("register")
    outlines = [create_plot_outline(*house) for house in REGISTERED]
    return (
        write_raster(directory / "image.tif", pixels[1][:256, :512]),
        write_shapes(directory / "register.gpkg", outlines),
    )


@pytest.fixture(scope="module")
def summary(inputs):
    return compare_with_register(*inputs, inputs[0].with_name("out.gpkg"))


@pytest.fixture
def output(summary, tmp_path):
    return shutil.copy(summary.output, tmp_path)


def test_compare_finds_the_faults_of_a_register(summary):
    invented, outside, *standing, omitted = list_rows(summary.output)
    assert invented == ("missing", pytest.approx(create_plot_outline(*INVENTED).area, abs=1), "1")
    assert outside == ("not_visible", pytest.approx(create_plot_outline(*OUTSIDE).area, abs=1), "2")
    assert [row[0] for row in standing] == ["confirmed"] * 9
    assert omitted[0] == "unregistered"
    assert "9 confirmed, 1 unregistered, 0 extended, 1 missing, 1 not visible" in str(summary)


def test_read_findings_follows_the_review(output, tmp_path):
    review_buildings(output, "rejected", [1])
    findings = read_findings(tmp_path / "out.gpkg")
    assert list(findings.class_names) == ["appeared"]
    assert findings.outlines[-1].contains(create_plot_outline(*OMITTED).centroid)


def test_command_compares_a_directory_of_sheets(himec, pixels, inputs, summary, tmp_path):
    for left, right in ((0, 100), (100, 512)):
        write_sheet(tmp_path / "sheets" / f"{left}.tif", pixels[1], left, right, 0, 256)
    status, text, _ = himec("compare", tmp_path / "sheets", inputs[1], "-o", tmp_path / "o.gpkg")
    assert status == 0
    assert "1 unregistered" in text
    assert list_rows(tmp_path / "o.gpkg") == list_rows(summary.output)


def test_region_limits_the_rows_and_other_layers_stay(inputs, tmp_path):
    path = shutil.copy(inputs[1], tmp_path)
    compare_with_register(inputs[0], path, path, extent=create_map_box(300, 9, 400, 99).bounds)
    assert [row[2] for row in list_rows(path)] == ["8", "9", "10", "11"]
    assert len(read_features(path, "register")) == len(REGISTERED)


def test_cancelled_run_resumes_without_predicting_again(inputs, summary, tmp_path, monkeypatch):
    def cancel_after_segmentation(fraction):
        if fraction > 0.8:
            raise KeyboardInterrupt

    path = tmp_path / "o.gpkg"
    with pytest.raises(KeyboardInterrupt):
        compare_with_register(*inputs, path, on_progress=cancel_after_segmentation)
    assert not path.exists()
    with pytest.raises(OutputExistsError, match="unfinished"):
        compare_with_register(*inputs, path)
    with pytest.raises(ResumeMismatchError, match="resolution"):
        compare_with_register(*inputs, path, resume=True, resolution=0.6)
    monkeypatch.delattr(LogitPredictor, "predict")
    compare_with_register(*inputs, path, resume=True)
    assert list_rows(path) == list_rows(summary.output)
    assert list(tmp_path.iterdir()) == [path]


def test_killed_run_resumes_to_the_same_rows(inputs, summary, tmp_path):
    path = tmp_path / "o.gpkg"
    process = subprocess.run([sys.executable, "-c", KILLED_RUN, *inputs, path], check=False)
    assert process.returncode == 9
    assert not path.exists()
    compare_with_register(*inputs, path, resume=True)
    assert list_rows(path) == list_rows(summary.output)
    assert list(tmp_path.iterdir()) == [path]


def test_missing_source_of_a_vrt_is_named(pixels, inputs, tmp_path):
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{left}.tif</SourceFilename>'
        '<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" xSize="256" ySize="256"/>'
        f'<DstRect xOff="{left}" yOff="0" xSize="256" ySize="256"/></SimpleSource>'
        for left in (0, 256)
    )
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">{sources.format(band=band)}</VRTRasterBand>'
        for band in (1, 2, 3)
    )
    (image := tmp_path / "image.vrt").write_text(
        '<VRTDataset rasterXSize="512" rasterYSize="256"><SRS>EPSG:32631</SRS>'
        f"<GeoTransform>500000,0.5,0,100000,0,-0.5</GeoTransform>{bands}</VRTDataset>"
    )
    write_sheet(tmp_path / "0.tif", pixels[1], 0, 256, 0, 256)
    summary = compare_with_register(image, inputs[1], tmp_path / "o.gpkg")
    assert "256.tif, a source of the VRT" in str(summary)
    assert [row[0] for row in list_rows(summary.output)[7:11]] == ["not_visible"] * 4


def test_reviewed_output_is_replaced_only_on_request(inputs, summary, output):
    with pytest.raises(OutputExistsError):
        compare_with_register(*inputs, output)
    review_buildings(output, "accepted", [1])
    with pytest.raises(ReviewedOutputError):
        compare_with_register(*inputs, output, overwrite=True)
    compare_with_register(*inputs, output, overwrite=True, discard_review=True)
    assert list_rows(output) == list_rows(summary.output)


def test_users_layer_named_buildings_is_never_replaced(inputs, tmp_path):
    path = write_shapes(tmp_path / "buildings.gpkg", [create_plot_outline(*INVENTED)])
    with pytest.raises(ForeignOutputError):
        compare_with_register(inputs[0], path, path, overwrite=True)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("r.shp", create_plot_outline(0, 0), {"crs": None}, "has no CRS"),
        ("r.gpkg", create_plot_outline(0, 0), {"crs": None}, "has no CRS"),
        ("r.gpkg", create_plot_outline(9, 0), {}, "do not overlap"),
        ("r.shp", shapely.Point(500_010, 99_990), {}, "has no polygons"),
        ("r.gpkg", create_plot_outline(0, 0).exterior, {}, "has no polygons"),
    ],
)
def test_unusable_register_changes_nothing(inputs, tmp_path, name, shape, options, message):
    register = write_shapes(tmp_path / name, [shape], **options)
    files = set(tmp_path.iterdir())
    with pytest.raises(HimecError, match=message):
        compare_with_register(inputs[0], register, tmp_path / "o.gpkg")
    assert set(tmp_path.iterdir()) == files


def test_model_without_a_building_mask_is_refused(inputs, released_model, tmp_path):
    with pytest.raises(UnsupportedModelError, match="not the buildings of one image"):
        compare_with_register(*inputs, tmp_path / "o.gpkg", model=released_model)
