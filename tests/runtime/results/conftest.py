import pytest

from model_runtime import ChangeRun
from tests.support.saving import ONE_TILE


@pytest.fixture(scope="module")
def run(pair):
    return ChangeRun(*pair)


@pytest.fixture(scope="module")
def small_run(pair):
    return ChangeRun(*pair, extent=ONE_TILE)
