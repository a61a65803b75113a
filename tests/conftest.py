"""Fixtures for both test runs: the runtime's, and the plugin's in QGIS's own Python."""

import os
from pathlib import Path

import pytest


def pytest_itemcollected(item):
    for name in {"real_data", "released_model"}.intersection(item.fixturenames):
        item.add_marker(name)


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs a POSIX system")


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("HIMEC_DATA", "../shared/data")).resolve()
    if not (directory / "levir_cc").is_dir():
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"no real imagery in {directory}; set HIMEC_DATA")
    return directory
