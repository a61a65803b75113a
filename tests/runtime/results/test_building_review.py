"""Verdicts and outline edits, on the stored result of release 0.3.0 without its tile review."""

import shutil
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely

from model_runtime import RasterInput, export_training_data, review_buildings
from model_runtime.core.errors import InvalidOptionError, ReviewedOutputError
from model_runtime.datasets.images import read_mask
from model_runtime.datasets.synthetic.scene import write_pair
from model_runtime.geo.geopackage_tables import copy_tables
from model_runtime.results.edit_log import read_edit_log
from model_runtime.results.layer import ResultLayer
from model_runtime.results.ownership import check_no_user_data
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.text.building_counts import drop_contradicted_counts
from tests.support.rasters import create_map_box, read_features, store_reviews

STORED_RESULT = Path(__file__).parents[2] / "stored" / "release_0.3.0.gpkg"
CHANGED_TILE, UNCHANGED_TILE = 1, 0
SHED = create_map_box(40, 40, 60, 80)


def execute_sql(path, statement, *parameters):
    """Edit the file as another program does, without maintaining the spatial index."""
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
            database.create_function(f"ST_{name}", 1, lambda geometry: None)
        database.execute(statement, parameters)


def encode_geometry(outline):
    return b"GP\0\1" + struct.pack("<i", 32631) + outline.wkb


def draw_footprint(path, outline, change=None):
    statement = "INSERT INTO footprints (geom, change) VALUES (?, ?)"
    execute_sql(path, statement, encode_geometry(outline), change)


def reshape_footprint(path, feature_id, outline):
    statement = "UPDATE footprints SET geom = ? WHERE fid = ?"
    execute_sql(path, statement, encode_geometry(outline), feature_id)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = Path(shutil.copy(STORED_RESULT, tmp_path_factory.mktemp("template")))
    execute_sql(path, "UPDATE tiles SET review = NULL, correction = NULL")
    review_buildings(path, "undecided", [])
    return path


@pytest.fixture
def path(template, tmp_path):
    return Path(shutil.copy(template, tmp_path))


@pytest.fixture(scope="module")
def houses(template):
    """The outline of each footprint of `CHANGED_TILE`, by feature id."""
    footprints = ReviewedResult(template).footprints
    selected = footprints.select_rows(footprints.tile_rows == CHANGED_TILE)
    return dict(zip(selected.feature_ids.tolist(), selected.outlines, strict=True))


def test_rejected_building_leaves_the_count_and_the_caption(path, houses):
    review_buildings(path, "rejected", list(houses)[1:])
    result = ReviewedResult(path)
    assert result.tiles["appeared"][CHANGED_TILE] == 1
    assert result.captions[CHANGED_TILE] == "1 building has been built."
    assert result.rejected_footprints.feature_ids.tolist() == list(houses)[1:]


def test_verdict_keeps_the_model_fields_and_stores_the_recount_for_the_map(path, houses):
    review_buildings(path, "rejected", list(houses)[1:])
    tile = read_features(path, "tiles")[CHANGED_TILE]
    assert tile["appeared"] == len(houses)
    assert tile["reviewed_appeared"] == 1


def test_tile_is_unchanged_once_all_its_buildings_are_rejected(path, houses):
    review_buildings(path, "rejected", houses)
    assert not ReviewedResult(path).is_changed[CHANGED_TILE]


def test_undecided_restores_the_model_caption(path, houses, template):
    review_buildings(path, "rejected", houses)
    review_buildings(path, "undecided", houses)
    assert ReviewedResult(path).captions.tolist() == ReviewedResult(template).captions.tolist()
    assert read_features(path, "tiles")[CHANGED_TILE]["reviewed_caption"] is None


def test_correction_keeps_its_number_only_where_no_outline_contradicts_it(path, houses):
    store_reviews(path, dict.fromkeys((CHANGED_TILE, UNCHANGED_TILE), "Nine shops are built"))
    review_buildings(path, "rejected", houses)
    captions = ReviewedResult(path).captions
    assert captions[CHANGED_TILE] == "Shops are built"
    assert captions[UNCHANGED_TILE] == "Nine shops are built"


def test_own_verdict_takes_precedence_over_a_rejected_tile(path, houses):
    store_reviews(path, {CHANGED_TILE: "rejected"})
    review_buildings(path, "accepted", list(houses)[:1])
    result = ReviewedResult(path)
    assert result.is_changed[CHANGED_TILE]
    assert result.rejected_footprints.feature_ids.tolist() == list(houses)[1:]


def test_drawn_building_changes_an_unchanged_tile(path):
    draw_footprint(path, SHED)
    result = ReviewedResult(path)
    assert result.is_changed[UNCHANGED_TILE]
    assert result.tiles["kind"][UNCHANGED_TILE] == "built"
    assert result.footprints.areas[-1] == pytest.approx(SHED.area, rel=0.01)


def test_split_parts_get_their_own_areas_despite_copied_attributes(path, houses):
    feature_id, outline = next(iter(houses.items()))
    left, bottom, _, top = outline.bounds
    part = outline & shapely.box(left, bottom, outline.centroid.x, top)
    reshape_footprint(path, feature_id, part)
    execute_sql(
        path,
        "INSERT INTO footprints (geom, change, area_m2, confidence, tile_id) "
        "SELECT ?, change, area_m2, confidence, tile_id FROM footprints WHERE fid = ?",
        encode_geometry(outline - part),
        feature_id,
    )
    result = ReviewedResult(path)
    edited_areas = result.footprints.areas[result.footprints.is_edited]
    assert edited_areas.sum() == pytest.approx(outline.area, rel=0.01)
    assert result.tiles["appeared"][CHANGED_TILE] == len(houses) + 1


def test_deleted_building_is_uncounted_and_stays_in_the_edit_log(path, houses):
    feature_id, outline = next(iter(houses.items()))
    execute_sql(path, "DELETE FROM footprints WHERE fid = ?", feature_id)
    assert ReviewedResult(path).tiles["appeared"][CHANGED_TILE] == len(houses) - 1
    assert read_edit_log(path, "footprints") == {feature_id: (outline, "appeared")}


def test_building_that_is_moved_back_counts_as_unedited(path, houses):
    feature_id, outline = next(iter(houses.items()))
    reshape_footprint(path, feature_id, SHED)
    reshape_footprint(path, feature_id, outline)
    assert not ReviewedResult(path).is_recounted.any()


def test_edit_log_is_not_listed_as_a_layer(path):
    assert set(pyogrio.list_layers(path)[:, 0]) == {"tiles", "footprints", "layer_styles"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_edit_log_has_only_column_types_that_gdal_supports(path):
    metadata, *_ = pyogrio.raw.read(path, sql="SELECT change, area_m2 FROM himec_edits_footprints")
    assert metadata["dtypes"].tolist() == ["object", "float64"]


def test_overwriting_edited_outlines_is_refused(path):
    draw_footprint(path, SHED)
    with pytest.raises(ReviewedOutputError, match="1 building"):
        check_no_user_data(path, "footprints")


def test_replacing_the_layer_replaces_its_edit_log(path, template):
    draw_footprint(path, SHED)
    copy_tables(template, path, ["footprints"])
    assert read_edit_log(path, "footprints") == {}


def test_truncate_for_a_resume_keeps_drawn_buildings(tmp_path):
    path = Path(shutil.copy(STORED_RESULT.with_stem("release_0.3.0_interrupted"), tmp_path))
    layer = ResultLayer(path, "footprints")
    review_buildings(path, "undecided", [])
    draw_footprint(path, SHED)
    expected = layer.read_feature_ids().tolist()
    layer.truncate(layer.require_metadata().progress.saved)
    assert layer.read_feature_ids().tolist() == expected


def test_unknown_feature_id_is_refused_and_stores_nothing(path, houses):
    with pytest.raises(InvalidOptionError, match="no fid 999"):
        review_buildings(path, "rejected", [*houses, 999])
    assert not len(ReviewedResult(path).rejected_footprints.feature_ids)


def test_review_command_stores_the_verdict(himec, path, houses):
    assert himec("review", path, "rejected", *houses)[0] == 0
    assert ReviewedResult(path).rejected_footprints.feature_ids.tolist() == list(houses)


def test_export_writes_reviewed_outlines_as_masks_of_their_date(path, tmp_path):
    draw_footprint(path, SHED, "removed")
    store_reviews(path, {CHANGED_TILE: "accepted"})
    before, after = map(RasterInput, write_pair(tmp_path))
    summary = export_training_data(path, tmp_path / "data", before=before, after=after)
    masks = {file.parent.name: read_mask(file) for file in tmp_path.glob("data/*/*/label*/*")}
    expected = np.zeros((256, 256), bool)
    expected[40:80, 40:60] = True
    assert (summary.tiles, summary.masks) == (2, 1)
    assert np.array_equal(masks["label"], expected)
    assert np.array_equal(masks["label_A"], expected)
    assert not masks["label_B"].any()


@pytest.mark.parametrize(
    ("caption", "appeared", "removed", "expected"),
    [
        ("Three shops are built", 7, 0, "Shops are built"),
        ("3 new shops replace two sheds", 3, 1, "3 new shops replace sheds"),
        ("Two shops and one shed", 3, 0, "Two shops and one shed"),
        ("A two-storey house on lot 12", 7, 0, "A two-storey house on lot 12"),
    ],
)
def test_correction_loses_only_contradicted_numbers(caption, appeared, removed, expected):
    assert drop_contradicted_counts(caption, appeared, removed) == expected
