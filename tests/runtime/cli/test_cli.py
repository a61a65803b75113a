import subprocess
import sys

import onnxruntime
import pytest
import shapely
from affine import Affine

from model_runtime.datasets.synthetic.scene import CRS
from model_runtime.geo.features import Features, column_of
from model_runtime.results.schema import FIELDS
from tests.support.rasters import map_box, read_features, write_raster, write_shapes


def test_describe_runs_without_importing_torch(pair, records, tmp_path):
    output = tmp_path / "out.gpkg"
    command = [sys.executable, "-X", "importtime", "-m", "model_runtime", "describe", *pair]
    process = subprocess.run(
        [*command, "-o", output, "--device", "cpu"], capture_output=True, text=True
    )
    assert process.stdout.startswith("Described 12 tiles on cpu")
    assert " onnxruntime\n" in process.stderr
    assert " torch\n" not in process.stderr
    assert [each["caption"] for each in read_features(output)] == [each.caption for each in records]


@pytest.fixture
def workspace(tmp_path, monkeypatch, pixels):
    monkeypatch.chdir(tmp_path)
    tile = pixels[0][:256, :256]
    content = write_raster(tmp_path / "a.tif", tile, tiled=True).read_bytes()
    (tmp_path / "cut.tif").write_bytes(content[:2000])
    write_raster("far.tif", tile, transform=Affine(0.5, 0, 400_000, 0, -0.5, 100_000))
    write_raster("antipodes.tif", tile, crs="EPSG:32716")
    write_raster("four.tif", tile[..., [0, 1, 2, 0]], photometric="minisblack")
    fields = {name: column_of([None], kind) for name, kind in FIELDS["tiles"].items()}
    result = Features(CRS, shapely.to_wkb([map_box(0, 0, 50, 50)]), fields)
    result.write(tmp_path / "old.geojson", "tiles")
    write_shapes("empty.gpkg", [])
    write_shapes("outside.gpkg", [map_box(900, 0, 950, 50)])
    for name in ("notes.tif", "notes.gpkg", "notes.geojson"):
        (tmp_path / name).write_text("Notes that the user wants to keep.")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tif -o out.gpkg", "missing.tif does not exist"),
        ("notes.tif -o out.gpkg", "notes.tif cannot be read as a raster"),
        ("cut.tif -o old.geojson --overwrite", "is damaged"),
        ("far.tif -o out.gpkg", "do not overlap"),
        ("antipodes.tif -o out.gpkg", "do not overlap"),
        ("a.tif -o out.gpkg --extent 5 5 5 9", "extent is empty"),
        ("a.tif -o out.gpkg --extent nan 5 6 9", "extent is empty"),
        ("a.tif -o out.gpkg --extent -118 33 -117 34", "extent lies outside"),
        ("a.tif -o out.gpkg --mask empty.gpkg", "region is empty"),
        ("a.tif -o out.gpkg --mask outside.gpkg", "lies outside"),
        ("a.tif -o out.gpkg --mask missing.shp", "missing.shp is missing"),
        ("a.tif -o out.gpkg --resolution 0", "resolution must be"),
        ("a.tif -o out.gpkg --sensitivity 50", "sensitivity must be"),
        ("a.tif -o out.gpkg --sensitivity nan", "sensitivity must be"),
        ("a.tif -o out.gpkg --after-bands 1,2,9", "from 1 to 3"),
        ("a.tif -o out.gpkg --model .", "not a model"),
        ("a.tif -o old.geojson", "use --overwrite"),
        ("a.tif -o notes.gpkg --overwrite", "not a GeoPackage"),
        # pyogrio does not parse a path with a drive letter as a URI.
        pytest.param("a.tif -o my!notes.gpkg", "cannot have '!' or ';'", marks=pytest.mark.posix),
        ("a.tif -o notes.geojson --overwrite", "is not HIMEC's"),
        ("a.tif -o old.geojson --mask old.geojson --overwrite", "is the mask itself"),
        ("a.tif -o out.gpkg --mask=", "is missing"),
        ("a.tif -o out.gpkg --max-tiles 0", "limit is 0; describe a smaller region"),
        ("four.tif -o out.gpkg", "choose them with --before-bands, --after-bands"),
        ("a.tif -o out.csv", "must end in"),
        ("a.tif -o nowhere/out.gpkg", "does not exist"),
    ],
)
def test_bad_input_gets_one_sentence_and_changes_nothing(himec, workspace, arguments, cause):
    files = {path: path.read_bytes() for path in workspace.iterdir()}
    status, output, errors = himec("describe", "a.tif", *arguments.split())
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert cause in errors
    assert {path: path.read_bytes() for path in workspace.iterdir()} == files


def test_cuda_is_used_or_refused_but_never_swapped_for_the_cpu(himec, pair, tmp_path):
    torch = pytest.importorskip("torch")
    status, output, errors = himec("describe", *pair, "-o", tmp_path / "o.gpkg", "--device", "cuda")
    if torch.cuda.is_available():
        assert "on cuda" in output
    else:
        assert (status, "cannot run on the device cuda" in errors) == (1, True)


def test_doctor_reports_versions_device_and_a_self_test(himec):
    status, output, _ = himec("doctor", "--device", "cpu")
    assert status == 0
    assert f"onnxruntime {onnxruntime.__version__}" in output
    assert 'Device: cpu\nSelf-test: passed, with "Two ' in output


def test_doctor_still_reports_versions_when_the_model_is_bad(himec, tmp_path):
    status, output, errors = himec("doctor", "--model", tmp_path)
    assert (status, "Packages: " in output, "not a model" in errors) == (1, True, True)
