import codecs
import re

import pytest

pytest.importorskip("torch")

from model_runtime.core.errors import InvalidPresetError
from model_runtime.core.manifest import Architecture
from model_runtime.training.preset import find_preset, load_preset


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("bundled", Architecture.SEMANTIC),
        ("paper", Architecture.CAPTION_ONLY),
        ("experiments", Architecture.CAPTION_ONLY),
        ("scenes", Architecture.SCENE_CAPTIONER),
    ],
)
def test_load_preset_selects_the_architecture_of_each_bundled_preset(name, architecture):
    assert load_preset(find_preset(name)).network.architecture is architecture


def test_load_preset_accepts_a_byte_order_mark_and_crlf(tmp_path):
    content = find_preset("paper").read_text(encoding="utf-8").replace("\n", "\r\n")
    (tmp_path / "preset.toml").write_bytes(codecs.BOM_UTF8 + content.encode())
    assert load_preset(tmp_path / "preset.toml") == load_preset(find_preset("paper"))


@pytest.mark.parametrize(
    ("key", "replacement", "named_key"),
    [
        ("steps", "", "steps"),
        ("steps", 'steps = "4"', "teacher.steps"),
        ("steps", "steps = 0", "teacher.steps"),
        ("stage_depths", "stage_deppths = 4", "network.stage_deppths"),
        ("dropout", "dropout = 0.1\ngrunded = true", "network.grunded"),
        ("consensus_share", "consensus_share = 35", "language.consensus_share"),
        ("learning_rate", "learning_rate = nan", "teacher.learning_rate"),
        ("levir", "levir = -1", "teacher.source_weights"),
        ("date_widths", "", "date_widths"),
        ("backbone", 'backbone = "no_such_model"', "backbone"),
        ("input_size", "input_size = 70", "input_size"),
        ("seed", "[seed", "line"),
    ],
)
def test_load_preset_names_the_invalid_key(tmp_path, key, replacement, named_key):
    content = find_preset("large").read_text(encoding="utf-8")
    path = tmp_path / "preset.toml"
    path.write_text(re.sub(rf"(?m)^{key} = .*", replacement, content, count=1), encoding="utf-8")
    with pytest.raises(InvalidPresetError) as raised:
        load_preset(path)
    assert named_key in str(raised.value).replace(str(path), "")


def test_load_preset_rejects_an_unknown_name():
    with pytest.raises(InvalidPresetError):
        load_preset(find_preset("no_such_preset"))
