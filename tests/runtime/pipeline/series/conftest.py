import pytest

from model_runtime import SeriesRun, save_changes
from tests.support.series import write_series


@pytest.fixture(scope="package")
def rasters(tmp_path_factory):
    return write_series(tmp_path_factory.mktemp("series"))


@pytest.fixture(scope="package")
def summary(rasters):
    return save_changes(SeriesRun(rasters[::-1]), rasters[0].with_name("series.gpkg"))
