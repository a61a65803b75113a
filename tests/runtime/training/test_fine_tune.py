from dataclasses import replace

import pytest

from model_runtime import describe_changes, export_training_data
from model_runtime.core.errors import (
    InvalidDatasetError,
    InvalidOptionError,
    InvalidOutputError,
    OutputExistsError,
    WrongModelKindError,
)
from model_runtime.core.model_directory import ModelDirectory, get_bundled_model_path
from model_runtime.training.tasks.fine_tuning.plan import TuningPlan
from tests.support.rasters import store_reviews


@pytest.fixture
def reviewed_dataset(result, tmp_path):
    store_reviews(result, dict.fromkeys(range(12), "accepted") | {1: "Two yurts are pitched."})
    return export_training_data(result, tmp_path / "review").output


def read_bundled_files():
    return {path: path.read_bytes() for path in get_bundled_model_path().iterdir()}


@pytest.mark.slow
def test_fine_tuning_learns_a_new_word_for_its_own_tile_only(
    himec, reviewed_dataset, result, pair, records, tmp_path
):
    pytest.importorskip("torch")
    bundled_files = read_bundled_files()
    model = tmp_path / "camp"
    output = himec("train", reviewed_dataset, "--from", "bundled", "-o", model, "--steps", 5)[1]
    assert "pitched, yurts" in output
    tiles = list(describe_changes(*pair, model=model))
    assert [tile.changed for tile in tiles] == [tile.changed for tile in records]
    assert [tile.tile_id for tile in tiles if "yurts" in tile.caption] == [1]

    manifest = ModelDirectory(model).manifest
    assert manifest.name == "camp"
    assert manifest.licence.startswith(ModelDirectory().manifest.licence)
    assert manifest.scores["held_out"]["errors"] == 0
    assert read_bundled_files() == bundled_files
    assert {path.name for path in tmp_path.iterdir()} == {"camp", "review", "result.gpkg"}

    # A later review keeps the same pairs held out.
    store_reviews(result, {0: "A shed was built."})
    second_dataset = export_training_data(result, tmp_path / "second_review").output
    plan = TuningPlan(second_dataset, tmp_path / "second_model", model=model)
    assert sorted(pair.name for pair in plan.validation_pairs) == manifest.held_pairs


@pytest.mark.slow
def test_model_of_release_0_3_can_be_fine_tuned(
    himec, released_model, reviewed_dataset, pair, tmp_path, monkeypatch
):
    pytest.importorskip("torch")
    from model_runtime.training.tasks.fine_tuning import fine_tune, language

    # Both architectures share the language stage, which the test above runs in full.
    schedule = replace(fine_tune.LANGUAGE_SCHEDULE, steps=1)
    monkeypatch.setattr(fine_tune, "LANGUAGE_SCHEDULE", schedule)
    monkeypatch.setattr(language, "RANDOM_REPLAY_COUNT", 32)
    model = tmp_path / "camp"
    himec("train", reviewed_dataset, "--from", released_model, "-o", model, "--steps", 1)
    decisions, expected = (
        [tile.changed for tile in describe_changes(*pair, model=path)]
        for path in (model, released_model)
    )
    assert decisions == expected
    assert "yurts" in ModelDirectory(model).manifest.vocabulary
    assert ModelDirectory(model).manifest.architecture == "himec"


def test_tuning_plan_refuses_a_bundled_model_as_output(reviewed_dataset):
    with pytest.raises(InvalidOutputError):
        TuningPlan(reviewed_dataset, get_bundled_model_path(), overwrite=True)


def test_tuning_plan_requires_overwrite_to_replace_a_model(reviewed_dataset, tmp_path):
    (tmp_path / "manifest.json").touch()
    with pytest.raises(OutputExistsError):
        TuningPlan(reviewed_dataset, tmp_path)


def test_tuning_plan_refuses_a_scene_model(reviewed_dataset, tmp_path):
    with pytest.raises(WrongModelKindError):
        TuningPlan(reviewed_dataset, tmp_path / "new", model=get_bundled_model_path("scenes"))


def test_tuning_plan_refuses_zero_steps(reviewed_dataset, tmp_path):
    with pytest.raises(InvalidOptionError):
        TuningPlan(reviewed_dataset, tmp_path / "new", steps=0)


def test_tuning_plan_refuses_too_few_pairs(dataset, tmp_path):
    with pytest.raises(InvalidDatasetError, match=r"\b10\b.*\b4\b"):
        TuningPlan(dataset, tmp_path / "new")


def test_tuning_plan_refuses_a_review_without_unchanged_tiles(result, tmp_path):
    store_reviews(result, dict.fromkeys(range(12), "A pond appears."))
    dataset = export_training_data(result, tmp_path / "review").output
    with pytest.raises(InvalidDatasetError, match=r"\b12\b.*\b0\b"):
        TuningPlan(dataset, tmp_path / "new")


@pytest.mark.parametrize("options", [["--from", "bundled", "--preset", "paper"], ["--steps", "5"]])
def test_train_refuses_an_option_of_the_other_mode(himec, dataset, tmp_path, options):
    status, _, error = himec("train", dataset, "-o", tmp_path / "new", *options)
    assert status == 1
    assert options[-2] in error
    assert not (tmp_path / "new").exists()
