import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from model_runtime import ChangeRun, FolderRun, save_changes
from model_runtime.analysis.tile_images import TileImageReader
from model_runtime.core.errors import (
    NoUsablePairError,
    RasterMismatchError,
    ResumeMismatchError,
    TooManyTilesError,
)
from model_runtime.results.reviewed import ReviewedResult
from tests.support import rasters
from tests.support.rasters import read_features, write_raster, write_warped

pytestmark = pytest.mark.slow


@pytest.fixture
def directories(tmp_path):
    paths = tmp_path / "2016", tmp_path / "2020"
    for path in paths:
        path.mkdir()
    return paths


@pytest.fixture
def write_sheet(directories, pixels):
    def write_sheet(date_index, name, left, right, top=0, bottom=256):
        path = directories[date_index] / name
        return rasters.write_sheet(path, pixels[date_index], left, right, top, bottom)

    return write_sheet


@pytest.fixture
def mosaics(directories, write_sheet):
    """Two tiles, cut through a new house on each date."""
    for date_index, middle in enumerate((410, 474)):
        write_sheet(date_index, "west.tif", 0, middle)
        write_sheet(date_index, "east.tif", middle, 512)
    return directories


def get_stack_names(run):
    return [stack.name for stack in run.stacks]


def save_first_tile(run, path):
    def interrupt(finished_count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_changes(run, path, on_progress=interrupt)


def test_folders_gives_the_result_of_the_whole_and_lists_unusable_files(
    himec, mosaics, write_sheet, records, tmp_path
):
    for date_index in (0, 1):
        damaged = write_sheet(date_index, "cut.tif", 0, 256, 512, 768)
        write_raster(mosaics[date_index] / "west-clouds.tif", np.ones((256, 410), np.uint8))
    os.truncate(damaged, 9000)
    write_sheet(0, "lonely.tif", 768, 1024, 512, 768)
    for name in ("junk.tif", "._west.tif", "west.tif.aux.xml"):
        (mosaics[1] / name).write_text("Not a raster.")
    output = tmp_path / "out.gpkg"
    status, text, _ = himec("folders", *mosaics, "-o", output)
    assert status == 0
    assert {line.split(": ")[1] for line in text.splitlines() if line.startswith("Left out")} == {
        "2016/west-clouds.tif",
        "2020/west-clouds.tif",
        "2020/junk.tif",
        "2016/lonely.tif",
        "cut.tif",
    }
    tiles = read_features(output)
    assert [row["pair"] for row in tiles] == ["cut.tif", "west.tif", "east.tif, west.tif"]
    assert [row["caption"] for row in tiles[1:]] == [record.caption for record in records[:2]]
    assert len(read_features(output, "footprints")) == len(records[1].footprints)


def test_change_run_reads_a_directory_as_one_raster(mosaics, pair):
    assert len(ChangeRun(pair[0], mosaics[1])) == 2


@pytest.mark.parametrize(
    "pair_of_names",
    [("a.tif", "A.TIFF"), ("n3_2016.tif", "n3_2020.tif"), ("n3 before.tif", "n3-20200501.tif")],
)
def test_name_matching_ignores_case_suffix_and_date(directories, write_sheet, pair_of_names):
    for date_index, name in enumerate(pair_of_names):
        write_sheet(date_index, name, 0, 256)
        write_sheet(date_index, "other.tif", 256, 512)
    assert " + ".join(pair_of_names) in get_stack_names(FolderRun(*directories, match="name"))


def test_auto_matching_prefers_positions_to_names(directories, write_sheet):
    write_sheet(0, "sheet_2001.tif", 0, 256)
    write_sheet(1, "sheet_2002.tif", 512, 768)
    write_sheet(1, "delivery.tif", 0, 256)
    assert get_stack_names(FolderRun(*directories)) == ["sheet_2001.tif + delivery.tif"]


def test_footprint_matching_pairs_different_sheet_layouts(directories, write_sheet):
    write_sheet(0, "a.tif", 0, 1024)
    write_sheet(1, "x.tif", 0, 512)
    write_sheet(1, "y.tif", 512, 768)
    run = FolderRun(*directories, match="footprint")
    assert get_stack_names(run) == ["a.tif + x.tif and 1 more"]
    assert list(map(str, run.skipped)) == ["2016/a.tif: 25% of it has no partner."]
    with pytest.raises(NoUsablePairError):
        FolderRun(*directories, match="name")


def test_building_in_two_overlapping_pairs_counts_once(directories, write_sheet, records, tmp_path):
    for date_index in (0, 1):
        write_sheet(date_index, "a.tif", 256, 512)
        write_sheet(date_index, "b.tif", 256, 512)
    summary = save_changes(FolderRun(*directories, match="name"), tmp_path / "out.gpkg")
    assert summary.appeared == len(records[1].footprints)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_unrelated_pairs_with_equal_or_no_georeferencing_stay_separate(directories, pixels, suffix):
    names = [f"{name}{suffix}" for name in "abc"]
    for directory, image in zip(directories, pixels, strict=True):
        for name, top in zip(names, (0, 256, 512), strict=True):
            if suffix == ".tif":
                write_raster(directory / name, image[top : top + 256, :256])
            else:
                Image.fromarray(image[top : top + 256, :256]).save(directory / name)
        Image.new("L", (256, 256)).save(directory / "a_mask.png")
    assert get_stack_names(FolderRun(*directories)) == names


def test_unrelated_pairs_at_one_position_count_all_their_buildings(directories, pixels, tmp_path):
    for directory, image in zip(directories, pixels, strict=True):
        write_raster(directory / "a.tif", image[:256, 256:512])
        write_raster(directory / "b.tif", image[512:, 512:768])
    summary = save_changes(FolderRun(*directories), tmp_path / "out.gpkg")
    assert summary.appeared == len(read_features(summary.output, "footprints"))


def test_contradicting_sheet_without_a_namesake_is_listed(directories, write_sheet, pixels):
    for date_index in (0, 1):
        write_sheet(date_index, "a.tif", 0, 256)
    write_raster(directories[1] / "b.tif", pixels[1][256:512, :256])
    assert list(map(str, FolderRun(*directories).skipped)) == [
        "2020/b.tif: It shows other imagery than a.tif at its position."
    ]


def test_duplicate_sheet_adds_no_tile(directories, write_sheet):
    for date_index in (0, 1):
        write_sheet(date_index, "a.tif", 0, 256)
        write_sheet(date_index, "copy.tif", 0, 256)
    assert len(FolderRun(*directories)) == 1


def test_pairs_in_several_crss_are_written_in_wgs84(directories, write_sheet, pixels):
    for date_index in (0, 1):
        write_sheet(date_index, "a.tif", 0, 256)
        write_raster(
            directories[date_index] / "b.tif", pixels[date_index][:256, 256:512], "EPSG:32632"
        )
        Image.fromarray(pixels[date_index][:256, :256]).save(directories[date_index] / "c.png")
    run = FolderRun(*directories)
    first, second = run
    geometries = first.geometry, second.geometry, second.footprints[0].geometry
    assert [geometry.centroid.x for geometry in geometries] == pytest.approx([3, 9, 9], abs=0.01)
    assert [skipped.name for skipped in run.skipped] == ["c.png"]


def test_sheet_in_another_crs_joins_the_mosaic(directories, write_sheet, pixels):
    write_sheet(0, "a.tif", 0, 512)
    write_warped(directories[1] / "a.tif", pixels[1][:256, :300], "EPSG:4326")
    write_sheet(1, "b.tif", 290, 512)
    assert get_stack_names(FolderRun(*directories)) == ["a.tif + a.tif and 1 more"]


def test_interrupted_mosaic_run_resumes_after_a_move(mosaics, records, tmp_path):
    save_first_tile(FolderRun(*mosaics), tmp_path / "out.gpkg")
    moved = [shutil.move(directory, f"{directory}-moved") for directory in mosaics]
    summary = save_changes(FolderRun(*moved), tmp_path / "out.gpkg", resume=True)
    assert (summary.tiles, summary.appeared) == (2, len(records[1].footprints))


def test_resume_names_a_replaced_sheet(mosaics, pixels, tmp_path):
    save_first_tile(FolderRun(*mosaics), tmp_path / "out.gpkg")
    rasters.write_sheet(mosaics[1] / "east.tif", pixels[0], 474, 512, 0, 256)
    with pytest.raises(ResumeMismatchError, match=r"sheet east\.tif"):
        save_changes(FolderRun(*mosaics), tmp_path / "out.gpkg", resume=True)


def test_run_stored_as_pairs_of_single_files_resumes_with_those_pairs(mosaics, tmp_path):
    save_first_tile(FolderRun(*mosaics, match="name"), tmp_path / "out.gpkg")
    assert save_changes(FolderRun(*mosaics), tmp_path / "out.gpkg", resume=True).pairs == 2


def test_tile_images_come_from_the_stored_sheets(mosaics, pixels, tmp_path):
    def read_after(path):
        return TileImageReader(ReviewedResult(Path(path)), None, None).read_tile(1, "after")

    output = save_changes(FolderRun(*mosaics), tmp_path / "out.gpkg").output
    assert (np.array(read_after(output))[..., :3] == pixels[1][:256, 256:512]).all()
    rasters.write_sheet(mosaics[1] / "east.tif", pixels[0], 474, 512, 0, 256)
    with pytest.raises(RasterMismatchError, match=r"sheet east\.tif"):
        read_after(output)


def test_max_tiles_applies_to_the_sum_of_all_pairs(directories, write_sheet):
    for date_index in (0, 1):
        write_sheet(date_index, "a.tif", 0, 512)
        write_sheet(date_index, "b.tif", 0, 512, 512, 768)
    with pytest.raises(TooManyTilesError):
        FolderRun(*directories, max_tiles=3)


def test_name_matching_lists_the_uncovered_part_of_a_sheet(directories, write_sheet):
    for date_index, middle in enumerate((256, 768)):
        write_sheet(date_index, "1.tif", 0, middle)
        write_sheet(date_index, "2.tif", middle, 1024)
    assert list(map(str, FolderRun(*directories, match="name").skipped)) == [
        "2016/2.tif: 67% of it has no partner."
    ]
