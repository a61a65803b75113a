import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from model_runtime.core.attributes import count_change_attributes
from model_runtime.core.errors import CorruptModelError, ModelNotFoundError, UnsupportedModelError
from model_runtime.core.manifest import FORMAT_VERSION, MANIFEST, Architecture, ModelKind
from model_runtime.core.model_directory import STEP_GRAPH, ModelDirectory

# Written by `Manifest.write` of releases 0.2.0 (format 1) and 0.3.0 (format 2).
STORED_MANIFESTS = Path(__file__).parents[2] / "stored" / "manifests"
STORED_ARCHITECTURES = {
    "format_1_change": Architecture.HIMEC,
    "format_2_change": Architecture.HIMEC,
    "format_2_caption_only": Architecture.CAPTION_ONLY,
    "format_2_scenes": Architecture.SCENE_CAPTIONER,
}


def open_stored_manifest(name, directory):
    shutil.copy(STORED_MANIFESTS / f"{name}.json", directory / MANIFEST)
    return ModelDirectory(directory, kind=None).manifest


@pytest.mark.parametrize(("name", "architecture"), STORED_ARCHITECTURES.items())
def test_upgrade_infers_the_architecture(name, architecture, tmp_path):
    assert open_stored_manifest(name, tmp_path).architecture == architecture


@pytest.mark.parametrize("name", STORED_ARCHITECTURES)
def test_upgrade_keeps_every_stored_value(name, tmp_path):
    upgraded = asdict(open_stored_manifest(name, tmp_path))
    stored = json.loads((tmp_path / MANIFEST).read_bytes())
    del stored["format_version"]
    assert {key: upgraded[key] for key in stored} == stored


@pytest.mark.parametrize("name", ["format_1_change", "format_2_change"])
def test_upgrade_gives_a_change_model_the_classes_of_its_weights(name, tmp_path):
    manifest = open_stored_manifest(name, tmp_path)
    assert manifest.kind is ModelKind.CHANGE
    assert len(manifest.classes.tags) == 20
    assert manifest.classes.mask_names == ("appeared", "removed")
    assert count_change_attributes(manifest.classes) == 45


def test_upgrade_gives_a_scene_model_the_classes_of_its_weights(tmp_path):
    classes = open_stored_manifest("format_2_scenes", tmp_path).classes
    assert len(classes.scenes) == 23
    assert len(classes.objects) == 17


def test_upgrade_gives_a_caption_only_model_no_masks(tmp_path):
    assert open_stored_manifest("format_2_caption_only", tmp_path).classes.masks == ()


@pytest.mark.parametrize("name", STORED_ARCHITECTURES)
def test_manifest_round_trips_through_the_current_format(name, tmp_path):
    manifest = open_stored_manifest(name, tmp_path)
    manifest.write(tmp_path)
    assert json.loads((tmp_path / MANIFEST).read_bytes())["format_version"] == FORMAT_VERSION
    assert ModelDirectory(tmp_path, kind=None).manifest == manifest


@pytest.mark.parametrize(
    ("key", "value", "error_type"),
    [
        ("format_version", FORMAT_VERSION + 1, UnsupportedModelError),
        ("format_version", "2", CorruptModelError),
        ("kind", "weather", CorruptModelError),
        ("change_threshold", "high", CorruptModelError),
        ("pixel_sizes", {"native": 0.5}, CorruptModelError),
        ("network", [], CorruptModelError),
        ("sha256", {}, CorruptModelError),
    ],
)
def test_model_directory_rejects_an_invalid_manifest_value(key, value, error_type, tmp_path):
    content = json.loads((STORED_MANIFESTS / "format_2_change.json").read_bytes())
    (tmp_path / MANIFEST).write_text(json.dumps(content | {key: value}))
    with pytest.raises(error_type):
        ModelDirectory(tmp_path)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format_version": 3'])
def test_model_directory_rejects_a_malformed_manifest(text, tmp_path):
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(CorruptModelError):
        ModelDirectory(tmp_path)


def test_model_directory_rejects_a_directory_without_a_manifest(tmp_path):
    with pytest.raises(ModelNotFoundError):
        ModelDirectory(tmp_path)


def test_repacked_scene_model_keeps_its_released_identity(tmp_path):
    expected = open_stored_manifest("format_2_scenes", tmp_path).weights_sha256
    assert ModelDirectory(kind="scenes").manifest.weights_sha256 == expected


def test_read_file_rejects_a_truncated_file(tmp_path):
    bundled = ModelDirectory()
    bundled.manifest.write(tmp_path)
    (tmp_path / STEP_GRAPH).write_bytes(bundled.read_file(STEP_GRAPH)[:-1])
    with pytest.raises(CorruptModelError, match=STEP_GRAPH):
        ModelDirectory(tmp_path).read_file(STEP_GRAPH)


@pytest.mark.parametrize("file_name", ModelDirectory().manifest.sha256)
def test_bundled_model_contains_no_phrase_decoder_or_source_path(file_name):
    content = ModelDirectory().read_file(file_name)
    assert not re.search(rb"phrase_decoder|site-packages|\.py\b\", line", content)
