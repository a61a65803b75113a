"""Zone tables, and the files of a hand-over that need no QGIS."""

import csv
import tracemalloc
import zipfile
from datetime import date

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

from model_runtime import (
    ChangeRun,
    check_permits,
    compare_with_register,
    hand_over,
    save_changes,
    summarise_zones,
)
from model_runtime.analysis.parcel_pages import FRAME_MARGIN
from model_runtime.core.errors import ForeignOutputError, InvalidOutputError, InvalidZonesError
from model_runtime.datasets.synthetic.scene import TRANSFORM
from model_runtime.geo import attributes
from model_runtime.geo.frames import apply_affine
from model_runtime.results.layer import ResultLayer
from tests.runtime.analysis.test_zones import LARGE_KEY, execute_sql, read_columns, write_geojson
from tests.support.parcels import create_box, draw_buildings, write_layer
from tests.support.rasters import read_features, write_warped

PARCELS = [create_box(40 * index, 100, 40, 50) for index in range(1, 4)]
IDS = ["007", "012", "013"]
BUILDINGS = [create_box(45, 110, 10, 10), create_box(60, 110, 12, 20), create_box(90, 110, 8, 10)]
PROPERTIES = {
    "apn": "007",
    "=owner": "=1+1",
    "markup": "<r><t>Åby</t></r>",
    "deed": LARGE_KEY,
    "sold": "2020-01-02",
    "lots": [1, 2],
}


@pytest.fixture
def parcels(result, tmp_path):
    draw_buildings(result, BUILDINGS)
    return write_layer(tmp_path / "parcels.gpkg", PARCELS, crs="EPSG:4326", apn=IDS)


@pytest.fixture
def permits(tmp_path):
    (tmp_path / "permits.csv").write_text("Parcel\n7\n", "utf-8")
    return tmp_path / "permits.csv"


def read_sheet(path):
    # Wine 8 cannot load this module, and runs other tests of this file.
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as workbook:
        header, *rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_xlsx_summary_keeps_text_as_text(result, tmp_path):
    zones = write_geojson(tmp_path / "z.geojson", [{"properties": PROPERTIES}])
    summarise_zones(result, zones, tmp_path / "out.xlsx")
    (row,) = read_sheet(tmp_path / "out.xlsx")
    converted = {"deed": str(LARGE_KEY), "sold": date(2020, 1, 2), "lots": "[1, 2]"}
    assert {name: row[name] for name in PROPERTIES} == PROPERTIES | converted
    with zipfile.ZipFile(tmp_path / "out.xlsx") as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


def test_csv_summary_escapes_formulas_and_keeps_leading_zeros(result, tmp_path):
    zones = write_geojson(tmp_path / "z.geojson", [{"properties": PROPERTIES}])
    summarise_zones(result, zones, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["apn"], row["'=owner"], row["deed"]) == ("007", "'=1+1", str(LARGE_KEY))


@pytest.mark.filterwarnings("ignore:Normalized/laundered field name")
@pytest.mark.parametrize("suffix", [".xlsx", ".csv", ".shp"])
def test_overwrite_replaces_an_earlier_summary_with_permits(result, parcels, permits, suffix):
    output = parcels.with_name(f"out{suffix}")
    summarise_zones(result, parcels, output, permits=permits)
    assert summarise_zones(result, parcels, output, overwrite=True) == 3


def test_overwrite_never_replaces_a_users_table(result, parcels, permits):
    with pytest.raises(ForeignOutputError):
        summarise_zones(result, parcels, permits, overwrite=True)
    assert permits.read_text("utf-8") == "Parcel\n7\n"


def test_zones_command_counts_permits_across_batches(himec, result, parcels, permits, monkeypatch):
    monkeypatch.setattr(attributes, "BATCH_SIZE", 2)
    output = parcels.with_name("out.xlsx")
    assert himec("zones", result, parcels, "--permits", permits, "-o", output)[0] == 0
    counts = [(row["apn"], row["permitted"], row["unpermitted"]) for row in read_sheet(output)]
    assert counts == [("007", 2, 0), ("012", 0, 1), ("013", 0, 0)]


def test_summary_memory_does_not_grow_with_the_zones(result, tmp_path, monkeypatch):
    monkeypatch.setattr(attributes, "BATCH_SIZE", 200)
    peaks = []
    for count in (400, 4000):
        shapes = [PARCELS[0], *[create_box(9000, 0, 40, 50)] * count]
        zones = write_layer(tmp_path / f"{count}.gpkg", shapes)
        tracemalloc.start()
        summarise_zones(result, zones, tmp_path / f"{count}.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_summary_reads_curved_zones(result, parcels, tmp_path):
    ring = f"{TRANSFORM.c + 40} {TRANSFORM.f - 120}", f"{TRANSFORM.c + 80} {TRANSFORM.f - 120}"
    wkt = f"CURVEPOLYGON(CIRCULARSTRING({ring[0]}, {ring[1]}, {ring[0]}))"
    (tmp_path / "z.csv").write_text(f'WKT,name\n"{wkt}",round\n', "utf-8")
    (tmp_path / "z.prj").write_text(ResultLayer(result, "tiles").read().crs, "utf-8")
    summarise_zones(result, tmp_path / "z.csv", tmp_path / "out.gpkg")
    assert read_columns(tmp_path / "out.gpkg")["built"] == [2]


def test_summary_keeps_the_codes_of_a_field_domain(result, parcels, tmp_path):
    for statement in (
        "ALTER TABLE parcels ADD COLUMN land_use MEDIUMINT DEFAULT 2",
        "CREATE TABLE gpkg_data_columns (table_name, column_name, name, title, description, "
        "mime_type, constraint_name)",
        "INSERT INTO gpkg_data_columns (table_name, column_name, constraint_name) "
        "VALUES ('parcels', 'land_use', 'uses')",
        "CREATE TABLE gpkg_data_column_constraints (constraint_name TEXT, constraint_type TEXT, "
        "value TEXT, min, min_is_inclusive, max, max_is_inclusive, description TEXT)",
        "INSERT INTO gpkg_data_column_constraints (constraint_name, constraint_type, value, "
        "description) VALUES ('uses', 'enum', '1', 'Farm'), ('uses', 'enum', '2', 'Housing')",
    ):
        execute_sql(parcels, statement)
    summarise_zones(result, parcels, tmp_path / "out.gpkg")
    assert read_columns(tmp_path / "out.gpkg")["land_use"] == [2, 2, 2]


def test_pages_of_a_result_in_degrees_have_square_frames_in_metres(pixels, tmp_path):
    rasters = [
        write_warped(tmp_path / f"{index}.tif", image[:256, :256], "EPSG:4326")
        for index, image in enumerate(pixels)
    ]
    result = tmp_path / "result.gpkg"
    save_changes(ChangeRun(*rasters), result)
    crs = ResultLayer(result, "tiles").read().crs
    draw_buildings(result, [create_box(45, 50, 10, 10)], crs=crs)
    zones = write_layer(tmp_path / "zones.gpkg", [create_box(20, 40, 80, 40)])
    hand_over(result, zones, tmp_path / "out")
    (page,) = read_features(tmp_path / "out" / "parcels.gpkg", "pages")
    assert page["size"] == pytest.approx(FRAME_MARGIN * 80, rel=0.01)
    assert page["geometry"].area == pytest.approx(80 * 40, rel=0.01)


def test_handover_command_writes_a_page_for_each_changed_parcel(
    himec, result, parcels, permits, pixels, tmp_path
):
    output = tmp_path / "hand-over"
    arguments = ("--permits", permits, "--after-date", "May 2020", "-o", output)
    assert "2 of 3 parcels changed" in himec("handover", result, parcels, *arguments)[1]
    assert [row["built"] for row in read_sheet(output / "parcels.xlsx")] == [2, 1, 0]
    first, second = read_features(output / "parcels.gpkg", "pages")
    assert (first["parcel"], first["permit"]) == ("007", "permitted")
    assert (second["parcel"], second["permit"]) == ("012", "unpermitted")
    assert first["after_label"] == "After: May 2020"
    assert first["details"].startswith("1. Built, 240 m², accepted. Permitted: Permit in row 2.")
    left, top = apply_affine(~TRANSFORM, [(first["x"], first["y"])])[0] - first["size"]
    box = (left, top, left + 2 * first["size"], top + 2 * first["size"])
    for role, scene in zip(("before", "after"), pixels, strict=True):
        image = Image.open(output / "images" / f"1_{role}.jpg")
        expected = Image.fromarray(scene).resize(image.size, Image.Resampling.BILINEAR, box)
        assert np.abs(np.array(image, int) - expected).mean() < 2


def test_hand_over_leaves_out_a_rejected_building(result, parcels, tmp_path):
    draw_buildings(result, BUILDINGS, reviews=["accepted", "accepted", "rejected"])
    assert hand_over(result, parcels, tmp_path / "out").changed_count == 1


def test_hand_over_without_changes_has_no_pages(result, parcels, permits, tmp_path):
    draw_buildings(result, [])
    hand_over(result, parcels, tmp_path / "out", permits=permits)
    assert pyogrio.read_info(tmp_path / "out" / "parcels.gpkg", layer="pages")["features"] == 0


def test_hand_over_refuses_a_directory_with_files(result, parcels, tmp_path):
    with pytest.raises(InvalidOutputError, match="new or empty"):
        hand_over(result, parcels, tmp_path)


def test_failed_hand_over_leaves_no_directory(result, tmp_path):
    zones = write_layer(tmp_path / "far.gpkg", [create_box(9000, 0, 40, 50)])
    with pytest.raises(InvalidZonesError):
        hand_over(result, zones, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_comparison_is_summarised_checked_and_handed_over(pair, tmp_path):
    invented = create_box(185, 165, 15, 15)
    register = write_layer(tmp_path / "register.gpkg", [invented])
    comparison = tmp_path / "buildings.gpkg"
    compare_with_register(pair[1], register, comparison, extent=invented.bounds)
    shapes = [shapely.buffer(invented, 5), create_box(9000, 0, 40, 50)]
    zones = write_layer(tmp_path / "zones.gpkg", shapes, apn=IDS[:2])
    (permits := tmp_path / "permits.csv").write_text("APN,Issued\n7,1985-01-01\n", "utf-8")
    options = {"permits": permits, "after_date": "2020"}
    assert check_permits(comparison, output=tmp_path / "c.csv", zones=zones, **options)["permitted"]
    hand_over(comparison, zones, tmp_path / "out", **options)
    rows = read_sheet(tmp_path / "out" / "parcels.xlsx")
    assert [(row["missing"], row["permitted"]) for row in rows] == [(1, 1), ("", "")]
