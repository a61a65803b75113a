import json
from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from model_runtime import ChangeRun, SceneRun
from model_runtime.cli.option_flags import add_flags
from model_runtime.core.errors import InvalidOptionError, ResumeMismatchError
from model_runtime.core.option_spec import Option
from model_runtime.core.options import Settings
from tools.generate_schema import OPTION_GROUPS, render_files

OUTPUT = Path("out.gpkg")


@dataclass(frozen=True, kw_only=True)
class ExtendedSettings(Settings):
    min_area: Annotated[float, Option("float", "Minimum area", "In m².", "AREA", minimum=0)] = 10.0


@pytest.fixture(scope="module")
def extended_files():
    files = render_files({**OPTION_GROUPS, "change": ExtendedSettings})
    return {path.name: text for path, text in files.items()}


def test_generated_files_are_up_to_date():
    for path, expected in render_files().items():
        assert path.read_text(encoding="utf-8") == expected, f"Run `make schema` for {path.name}."


def test_new_option_gets_a_flag():
    parser = ArgumentParser()
    add_flags(parser, ExtendedSettings)
    values = vars(parser.parse_args(["--min-area", "2.5"]))
    assert ExtendedSettings.from_values(values) == ExtendedSettings(min_area=2.5)


def test_new_option_gets_a_processing_parameter(extended_files):
    options = json.loads(extended_files["schema.json"])["options"]
    assert {option["parameter"]: option["default"] for option in options}["MIN_AREA"] == 10


@pytest.mark.parametrize(
    ("file_name", "expected_line"),
    [
        ("option_keywords.py", "    min_area: float"),
        ("command.md", "| `--min-area AREA` | In m². The default is 10.0. |"),
        ("processing.md", "| `MIN_AREA` | In m². | 10.0 |"),
    ],
)
def test_new_option_gets_a_typed_keyword_and_docs_rows(extended_files, file_name, expected_line):
    assert expected_line in extended_files[file_name].splitlines()


@pytest.mark.parametrize("value", [-1, float("nan")])
def test_new_option_gets_a_range_check(value):
    with pytest.raises(InvalidOptionError, match="min_area"):
        ExtendedSettings(min_area=value)


def test_new_option_enters_the_resume_fingerprint():
    stored = ExtendedSettings(min_area=5).compute_fingerprint(2)
    with pytest.raises(ResumeMismatchError, match=r"min_area is 7, .* has 5\."):
        ExtendedSettings(min_area=7).check_fingerprint(stored, 2, OUTPUT)


def test_run_stored_before_new_option_resumes_only_with_its_default():
    stored = Settings().compute_fingerprint(2)
    ExtendedSettings().check_fingerprint(stored, 2, OUTPUT)
    with pytest.raises(ResumeMismatchError):
        ExtendedSettings(min_area=7).check_fingerprint(stored, 2, OUTPUT)


def test_fingerprint_ignores_execution_options():
    settings = Settings(device="cpu", threads=3, max_tiles=9)
    assert settings.compute_fingerprint(2) == Settings().compute_fingerprint(2)


def test_change_run_rejects_unknown_keyword():
    with pytest.raises(TypeError, match="sensitivty"):
        ChangeRun("a.tif", "b.tif", sensitivty=0.7)


def test_scene_run_rejects_change_setting():
    with pytest.raises(InvalidOptionError, match="sensitivity"):
        SceneRun("a.tif", sensitivity=0.7)
