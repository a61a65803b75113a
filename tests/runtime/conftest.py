import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from model_runtime import ChangeRun, describe_changes, save_changes
from model_runtime.cli import main
from model_runtime.datasets.synthetic.scene import draw_pair
from model_runtime.evaluation import meteor
from tests.support.datasets import write_pairs
from tests.support.rasters import write_raster

RELEASE_0_3_COMMIT = "de5d7e19c622c12b942ab910076902faf054fccd"

settings.register_profile(
    "quick",
    # The Windows run checks the platform, and the Linux run the properties.
    max_examples=10 if os.name == "nt" else 40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Start the longest modules first, so that the xdist workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("evaluation", "training"))


@pytest.fixture(scope="session")
def pixels():
    return draw_pair()


@pytest.fixture(scope="session")
def pair(pixels, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pair")
    return [
        write_raster(directory / f"{date}.tif", image)
        for date, image in zip("ab", pixels, strict=True)
    ]


@pytest.fixture(scope="session")
def records(pair):
    return list(describe_changes(*pair))


@pytest.fixture(scope="session")
def _result(pair, tmp_path_factory):
    return save_changes(ChangeRun(*pair), tmp_path_factory.mktemp("result") / "result.gpkg").output


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("levir")).parent


@pytest.fixture(scope="session")
def released_model(tmp_path_factory, pytestconfig):
    """The directory of release 0.3.0's bundled change model, extracted from git history."""
    root = pytestconfig.rootpath
    if not (root / ".git").exists() and not os.environ.get("CI"):
        pytest.skip(f"{root} is not a git clone")
    archive = tmp_path_factory.mktemp("released_model") / "change.zip"
    tree = f"{RELEASE_0_3_COMMIT}:resources/models/change"
    subprocess.run(["git", "archive", "-0", "--output", archive, tree], cwd=root, check=True)
    shutil.unpack_archive(archive, archive.with_suffix(""))
    return archive.with_suffix("")


@pytest.fixture
def result(_result, tmp_path):
    return Path(shutil.copy(_result, tmp_path))


@pytest.fixture
def himec(capfd, monkeypatch):
    """A function that runs the command, and returns its exit status, stdout and stderr."""
    # METEOR takes many seconds to start, and has a test of its own.
    monkeypatch.setattr(meteor, "which", lambda program: None)

    def run_command(*arguments):
        return main([str(argument) for argument in arguments]), *capfd.readouterr()

    return run_command
