import sqlite3
from contextlib import closing, suppress

import pyogrio
import pytest
import rasterio

from model_runtime import ChangeRun, save_changes
from model_runtime.core.errors import (
    AddedFieldsError,
    ForeignOutputError,
    OutputExistsError,
    OutputLockedError,
    ReviewedOutputError,
)
from model_runtime.geo.features import Features, create_column
from tests.support.rasters import (
    create_map_box,
    read_features,
    store_reviews,
    write_raster,
    write_shapes,
)
from tests.support.saving import ONE_TILE, interrupt_at_five, read_footprints

pytestmark = pytest.mark.slow


def test_overwrite_keeps_other_layers(run, small_run, tmp_path):
    path = write_shapes(tmp_path / "work.gpkg", [create_map_box(0, 0, 9, 9)], layer="parcels")
    save_changes(run, path)
    with pytest.raises(OutputExistsError):
        save_changes(small_run, path)
    save_changes(small_run, path, overwrite=True)
    assert [len(read_features(path, layer)) for layer in ("parcels", "tiles")] == [1, 1]


def test_save_keeps_a_raster_in_the_geopackage(small_run, pixels, tmp_path):
    path = write_raster(tmp_path / "image.gpkg", pixels[0], tile_format="PNG")
    save_changes(small_run, path)
    with rasterio.open(path) as dataset:
        assert (dataset.read(1) == pixels[0][..., 0]).all()


@pytest.mark.parametrize("layer", ["Tiles", "footprints"])
def test_overwrite_refuses_a_users_layer_with_a_result_name(small_run, tmp_path, layer):
    path = write_shapes(tmp_path / "work.gpkg", [create_map_box(0, 0, 9, 9)], layer=layer)
    content = path.read_bytes()
    with pytest.raises(ForeignOutputError):
        save_changes(small_run, path, overwrite=True)
    assert path.read_bytes() == content


def test_save_refuses_a_locked_geopackage(small_run, tmp_path):
    path = write_shapes(tmp_path / "work.gpkg", [create_map_box(0, 0, 9, 9)], layer="parcels")
    with closing(sqlite3.connect(path)) as other_program:
        other_program.execute("BEGIN EXCLUSIVE")
        with pytest.raises(OutputLockedError):
            save_changes(small_run, path, overwrite=True)
    assert len(read_features(path, "parcels")) == 1


@pytest.mark.parametrize("suffix", [".gpkg", ".shp"])
def test_overwrite_keeps_the_earlier_result_when_interrupted(run, small_run, tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    save_changes(small_run, path)
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, path, overwrite=True, on_progress=interrupt_at_five)
    assert len(read_features(path)) == 1
    assert save_changes(run, path, resume=True).tiles == len(read_features(path)) == 12
    assert not list(tmp_path.glob("*partial*"))


@pytest.mark.parametrize("suffix", [".geojson", ".fgb", ".shp"])
def test_overwrite_refuses_a_users_own_file(small_run, tmp_path, suffix):
    path = write_shapes(tmp_path / f"parcels{suffix}", [create_map_box(0, 0, 9, 9)])
    expected = {part: part.read_bytes() for part in tmp_path.iterdir()}
    with pytest.raises(ForeignOutputError):
        save_changes(small_run, path, overwrite=True, discard_review=True)
    assert {part: part.read_bytes() for part in tmp_path.iterdir()} == expected


@pytest.mark.parametrize(
    ("output", "edited", "layer", "field"),
    [
        ("out.gpkg", "out.gpkg", "tiles", "confidence"),
        ("out.gpkg", "out.gpkg", "footprints", "owner"),
        ("out.shp", "out.shp", 0, "correction"),
        ("out.geojson", "out_footprints.geojson", 0, "owner"),
    ],
)
def test_overwrite_protects_an_added_field(small_run, tmp_path, output, edited, layer, field):
    save_changes(small_run, tmp_path / output)
    path = tmp_path / edited
    if layer:
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"ALTER TABLE {layer} ADD COLUMN {field} TEXT")
    else:
        features = Features.read(path, 0)
        features.columns[field] = create_column(["Mine"] * len(features.geometries), str)
        features.write(path, path.stem)
    with pytest.raises(AddedFieldsError, match=f"{edited}.*: {field}$"):
        save_changes(small_run, tmp_path / output, overwrite=True)
    save_changes(small_run, tmp_path / output, overwrite=True, discard_review=True)
    assert field not in pyogrio.read_info(path, layer=layer)["fields"]


def test_save_leaves_a_users_geopackage_unchanged_when_interrupted(run, tmp_path):
    path = write_shapes(tmp_path / "work.gpkg", [create_map_box(0, 0, 9, 9)], layer="parcels")
    expected = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, path, on_progress=interrupt_at_five)
    assert path.read_bytes() == expected


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp"])
def test_overwrite_without_footprints_empties_the_earlier_ones(small_run, pair, tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    save_changes(small_run, path)
    save_changes(ChangeRun(*pair, extent=ONE_TILE, footprints=False), path, overwrite=True)
    assert read_footprints(path) == []
    assert save_changes(small_run, path, overwrite=True).appeared == 2


def test_overwrite_keeps_a_users_file_named_like_the_footprints(small_run, pair, tmp_path):
    user_file = write_shapes(tmp_path / "out_footprints.geojson", [create_map_box(0, 0, 9, 9)])
    content = user_file.read_bytes()
    with pytest.raises(ForeignOutputError):
        save_changes(small_run, tmp_path / "out.geojson", overwrite=True)
    save_changes(ChangeRun(*pair, extent=ONE_TILE, footprints=False), tmp_path / "out.geojson")
    assert user_file.read_bytes() == content


@pytest.mark.parametrize(
    ("output", "user_file"),
    [
        ("out.geojson", "out.geojson"),
        ("out.fgb", "out_footprints.fgb"),
        ("out.shp", "out.dbf"),
        ("out.SHP", "out_footprints.dbf"),
    ],
)
def test_save_keeps_a_file_created_during_the_run(small_run, tmp_path, output, user_file):
    def create_user_file(done_count):
        (tmp_path / user_file).write_text("Mine.")

    for options in ({"on_progress": create_user_file}, {"resume": True}):
        with pytest.raises(ForeignOutputError, match=user_file):
            save_changes(small_run, tmp_path / output, **options)
    assert (tmp_path / user_file).read_text() == "Mine."


def test_overwrite_refuses_a_users_empty_shapefile(small_run, tmp_path):
    write_shapes(tmp_path / "out_footprints.shp", [])
    with pytest.raises(ForeignOutputError):
        save_changes(small_run, tmp_path / "out.shp", overwrite=True)


@pytest.mark.parametrize("stop", [None, interrupt_at_five])
def test_overwrite_of_a_review_requires_discard_review(run, small_run, tmp_path, stop):
    path = tmp_path / ("out.fgb" if stop else "out.gpkg")
    with suppress(KeyboardInterrupt):
        save_changes(run, path, on_progress=stop or bool)
    (unfinished_path,) = tmp_path.iterdir()
    store_reviews(unfinished_path, {1: "accepted", 3: "rejected"})
    with pytest.raises(ReviewedOutputError, match="of 2 tile"):
        save_changes(small_run, path, overwrite=True)
    assert read_features(unfinished_path)[3]["review"] == "rejected"
    assert save_changes(small_run, path, overwrite=True, discard_review=True).tiles == 1


def test_overwrite_keeps_a_review_made_during_the_run(run, small_run, tmp_path):
    path = tmp_path / "out.gpkg"
    save_changes(run, path)
    with pytest.raises(ReviewedOutputError, match="of 1 tile"):
        save_changes(
            small_run, path, overwrite=True, on_tile=lambda _: store_reviews(path, {1: "accepted"})
        )
    assert read_features(path)[1]["review"] == "accepted"


def test_overwrite_keeps_a_users_style(small_run, tmp_path):
    path = tmp_path / "out.gpkg"
    save_changes(small_run, path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE layer_styles SET styleQML = 'mine' WHERE f_table_name = 'tiles'")
    save_changes(small_run, path, overwrite=True)
    with closing(sqlite3.connect(path)) as database:
        styles = database.execute("SELECT f_table_name, substr(styleQML, 1, 4) FROM layer_styles")
        assert styles.fetchall() == [("tiles", "mine"), ("footprints", "<!DO")]
