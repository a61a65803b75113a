import shutil
import subprocess
import sys

import numpy as np
import pytest

from model_runtime.cli import main
from tests.support.agreement import MIN_AGREEMENT, compute_agreement
from tests.support.forms import FORMS, load_clean_pair, write_form
from tests.support.rasters import read_features, write_raster
from tests.support.servers import create_file_responder, serve_http


@pytest.fixture(scope="module")
def images(real_data):
    return load_clean_pair(real_data)


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "flygbilder för 影像"
    path.mkdir()
    yield path
    shutil.rmtree(path)


def predict_decisions(sources, directory, command=main):
    assert command(["describe", *sources, "-o", str(directory / "out.gpkg")]) == 0
    return {
        (tile["row"], tile["col"]): bool(tile["changed"]) if tile["status"] == "ok" else None
        for tile in read_features(directory / "out.gpkg")
    }


@pytest.fixture(scope="module")
def clean_decisions(images, tmp_path_factory):
    directory = tmp_path_factory.mktemp("clean")
    decisions = predict_decisions(write_form("clean", images, directory), directory)
    assert 0.3 < np.mean(list(decisions.values())) < 0.7
    return decisions


@pytest.mark.parametrize("name", list(FORMS)[1:])
@pytest.mark.slow
def test_each_format_gives_the_clean_pairs_decisions(images, clean_decisions, directory, name):
    assert (
        compute_agreement(
            name, predict_decisions(write_form(name, images, directory), directory), clean_decisions
        )
        >= MIN_AGREEMENT
    )


@pytest.mark.slow
def test_cog_over_http_is_read_without_leaking_credentials(
    images, clean_decisions, directory, capfd
):
    def run_in_subprocess(arguments):
        # rasterio holds the GIL while it opens a file, which would block an in-process server.
        return subprocess.run(
            [sys.executable, "-m", "model_runtime", *arguments], timeout=200
        ).returncode

    write_form("cog", images, directory)
    with serve_http(create_file_responder(directory)) as host:
        urls = [f"http://ann:secret@{host}/cog_{date}.tif?token=secret" for date in "abc"]
        assert (
            compute_agreement(
                "cog", predict_decisions(urls[:2], directory, run_in_subprocess), clean_decisions
            )
            >= MIN_AGREEMENT
        )
        assert run_in_subprocess(["describe", *urls[1:], "-o", str(directory / "other.gpkg")]) == 1
    assert "secret" not in "".join(capfd.readouterr())
    assert b"secret" not in (directory / "out.gpkg").read_bytes()


def test_raster_smaller_than_a_tile_is_described(pixels, directory):
    paths = [
        write_raster(directory / f"{i}.tif", image[:120, 370:512]) for i, image in enumerate(pixels)
    ]
    assert predict_decisions(list(map(str, paths)), directory) == {(0, 0): True}
