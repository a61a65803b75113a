import os

import pytest

pytest.importorskip("torch")

from model_runtime.core.errors import OutputExistsError
from model_runtime.core.manifest import MANIFEST
from model_runtime.core.model_directory import MODEL_FILES
from model_runtime.training.export.model_writer import stage_model

FILE_NAMES = (*MODEL_FILES, MANIFEST)


def write_model_files(directory, text, file_names=FILE_NAMES, overwrite=True):
    with stage_model(directory, overwrite=overwrite) as staging_directory:
        for file_name in file_names:
            (staging_directory / file_name).write_text(text, encoding="utf-8")


def read_files(directory):
    return {path.name: path.read_text(encoding="utf-8") for path in directory.iterdir()}


@pytest.fixture
def model(tmp_path):
    write_model_files(tmp_path / "model", "old")
    return tmp_path / "model"


def test_stage_model_replaces_every_file(model):
    write_model_files(model, "new")
    assert read_files(model) == dict.fromkeys(FILE_NAMES, "new")


def test_stage_model_removes_the_graphs_that_the_new_model_lacks(model):
    write_model_files(model, "new", FILE_NAMES[1:])
    assert read_files(model) == dict.fromkeys(FILE_NAMES[1:], "new")


def test_stage_model_keeps_the_old_model_if_a_file_is_missing(model):
    with pytest.raises(FileNotFoundError):
        write_model_files(model, "new", MODEL_FILES)
    assert read_files(model) == dict.fromkeys(FILE_NAMES, "old")


def test_stage_model_does_not_write_through_hard_links(model, tmp_path):
    os.link(model / MANIFEST, tmp_path / "link")
    write_model_files(model, "new")
    assert (tmp_path / "link").read_text(encoding="utf-8") == "old"


def test_stage_model_requires_overwrite_to_replace_a_model(model):
    with pytest.raises(OutputExistsError):
        write_model_files(model, "new", overwrite=False)
