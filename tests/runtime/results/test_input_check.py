import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from model_runtime import (
    ChangeRun,
    HimecError,
    RasterInput,
    export_training_data,
    save_changes,
    write_report,
)
from model_runtime.datasets.synthetic.scene import write_pair
from model_runtime.geo.raster import Raster
from model_runtime.results.input_check import (
    FINGERPRINT_KEYS,
    check_same_job,
    check_same_raster,
    check_unmodified,
)
from model_runtime.results.metadata import describe_input, describe_run
from tests.support.rasters import review, write_raster

STORED_RESULT = Path(__file__).parents[2] / "stored" / "release_0.3.0.gpkg"


@pytest.fixture
def rasters(pixels, tmp_path):
    """Two tiles, in files of equal size."""
    return [
        write_raster(tmp_path / name, image[:256, :512])
        for name, image in zip(("2016.tif", "2020.tif"), pixels, strict=True)
    ]


@pytest.fixture
def reviewed_result(rasters, tmp_path):
    path = save_changes(ChangeRun(*rasters), tmp_path / "out.gpkg").output
    review(path, {1: "accepted"})
    return path


@pytest.fixture
def unfinished_result(rasters, tmp_path):
    with pytest.raises(ZeroDivisionError):
        save_changes(ChangeRun(*rasters), tmp_path / "out.gpkg", on_progress=lambda done: 1 / 0)
    return tmp_path / "out.gpkg"


def overwrite_keeping_mtime(source, target):
    status = target.stat()
    shutil.copy(source, target)
    os.utime(target, (status.st_atime, status.st_mtime))


def describe_file(path):
    return describe_input(Raster(RasterInput(path)))


def remove_fingerprint(record):
    return {key: value for key, value in record.items() if key not in FINGERPRINT_KEYS}


@pytest.mark.parametrize("write_output", [write_report, export_training_data])
def test_output_refuses_a_raster_replaced_by_one_of_equal_size(
    write_output, reviewed_result, rasters, pixels, tmp_path
):
    other = write_raster(tmp_path / "other.tif", pixels[1][256:512, :512])
    overwrite_keeping_mtime(other, rasters[1])
    with pytest.raises(HimecError, match=r"2020\.tif differs"):
        write_output(reviewed_result, tmp_path / "output.html")


@pytest.mark.parametrize("write_output", [write_report, export_training_data])
def test_output_refuses_swapped_rasters(write_output, reviewed_result, rasters, tmp_path):
    after, before = map(RasterInput, rasters)
    with pytest.raises(HimecError, match=r"2020\.tif was the run's 'after' input"):
        write_output(reviewed_result, tmp_path / "output.html", before=before, after=after)


def test_export_accepts_renamed_copies(reviewed_result, rasters, tmp_path):
    before, after = (RasterInput(shutil.copy(path, f"{path}.copy.tif")) for path in rasters)
    exported = export_training_data(reviewed_result, tmp_path / "d", before=before, after=after)
    assert exported.tiles == 1


def test_export_accepts_a_raster_with_new_overviews(reviewed_result, rasters, tmp_path):
    with rasterio.open(rasters[0], "r+") as dataset:
        dataset.build_overviews([2])
    assert export_training_data(reviewed_result, tmp_path / "d").tiles == 1


def test_check_refuses_a_vrt_whose_source_was_replaced(rasters, tmp_path):
    rasterio.shutil.copy(rasters[0], tmp_path / "mosaic.vrt", driver="VRT")
    stored_pair = {"before": describe_file(tmp_path / "mosaic.vrt")}
    shutil.copy(rasters[1], rasters[0])
    with pytest.raises(HimecError, match=r"mosaic\.vrt differs"):
        check_same_raster(stored_pair, "before", describe_file(tmp_path / "mosaic.vrt"))


def test_fingerprint_of_a_float_raster_with_nan_is_finite(tmp_path):
    path = write_raster(tmp_path / "nan.tif", np.full((9, 9, 3), np.nan, np.float32))
    assert describe_file(path)["patch_means"] == [0] * 16


def test_resume_refuses_a_replaced_raster(unfinished_result, rasters, pixels, tmp_path):
    other = write_raster(tmp_path / "other.tif", pixels[1][:256, :512] // 2)
    overwrite_keeping_mtime(other, rasters[1])
    with pytest.raises(HimecError, match=r"2020\.tif differs"):
        save_changes(ChangeRun(*rasters), unfinished_result, resume=True)


def test_resume_accepts_moved_rasters(unfinished_result, rasters):
    moved = [path.rename(path.with_stem(f"moved_{path.stem}")) for path in rasters]
    assert save_changes(ChangeRun(*moved), unfinished_result, resume=True).tiles == 2


def test_resume_of_a_job_without_fingerprints_compares_modification_times(rasters, tmp_path):
    job = describe_run(ChangeRun(*rasters))["job"]
    stored_job = job | {role: remove_fingerprint(job[role]) for role in ("before", "after")}
    check_same_job(stored_job, job, tmp_path)
    stored_job["after"]["modified"] -= 60
    with pytest.raises(HimecError, match=r"2020\.tif differs"):
        check_same_job(stored_job, job, tmp_path)


def test_check_refuses_a_rewritten_file_without_a_fingerprint(rasters):
    stored = remove_fingerprint(describe_file(rasters[0]))
    os.utime(rasters[0], (0, stored["modified"] + 60))
    with pytest.raises(HimecError, match=r"2016\.tif was modified"):
        check_unmodified(stored, describe_file(rasters[0]))


def test_result_of_release_0_3_accepts_its_rasters_and_refuses_them_swapped(tmp_path):
    result = shutil.copy(STORED_RESULT, tmp_path)
    before, after = map(RasterInput, write_pair(tmp_path / "rasters"))
    assert export_training_data(result, tmp_path / "d", before=before, after=after).changed == 3
    with pytest.raises(HimecError, match=r"synthetic_after\.tif was the run's 'after' input"):
        export_training_data(result, tmp_path / "e", before=after, after=before)
