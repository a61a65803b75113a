import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.datasets.images import open_image, read_mask
from model_runtime.datasets.pairs import PairDataset, select_holdout
from tests.support.datasets import write_pairs

LAYOUTS = ["LEVIR-CC", "LEVIR-MCI", "SECOND-CC"]
EXPECTED_TRAIN = [
    ("0", False, "the scene is the same as before"),
    ("1", True, "two houses rose at the top"),
]


def load_labels(directory):
    pairs = PairDataset(directory).load_pairs("train")
    return [(pair.name, pair.changed, pair.captions[0]) for pair in pairs]


def read_records(index_path):
    return json.loads(index_path.read_bytes())["images"]


def write_records(index_path, records):
    index_path.write_text(json.dumps({"images": records}), encoding="utf-8")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_load_pairs_reads_each_layout_from_its_directory_or_the_parent(tmp_path, layout):
    index_path = write_pairs(tmp_path / f"{layout}-dataset", layout)
    assert load_labels(index_path.parent) == EXPECTED_TRAIN
    assert load_labels(tmp_path) == EXPECTED_TRAIN
    dataset = PairDataset(tmp_path)
    assert bool(dataset.load_pairs("train")[0].mask) == (layout == "LEVIR-MCI")
    assert layout[:5] in dataset.credit


def test_read_mask_excludes_levir_mci_roads(dataset):
    unchanged = PairDataset(dataset).load_pairs("train")[0]
    assert open_image(unchanged.mask).getbbox()
    assert not read_mask(unchanged.mask).any()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_pairs_accepts_windows_encodings_and_any_letter_case(tmp_path, encoding):
    index_path = write_pairs(tmp_path)
    text = json.dumps(json.loads(index_path.read_bytes()), indent=1).replace("\n", "\r\n")
    text = text.replace('"split": "train"', '"Split": "TRAIN"').replace("Two houses", "TWO HOUSES")
    text = text.replace('"filepath": "train"', '"FilePath": "Train"')
    index_path.unlink()
    index_path.with_name(index_path.name.upper()).write_bytes(text.encode(encoding))
    assert load_labels(tmp_path) == EXPECTED_TRAIN


def test_dataset_rejects_a_legacy_encoding(tmp_path):
    index_path = write_pairs(tmp_path)
    index_path.write_bytes(index_path.read_bytes().replace(b"houses", "cafés".encode("cp1252")))
    with pytest.raises(InvalidDatasetError, match="UTF-8"):
        PairDataset(tmp_path)


def test_load_pairs_reports_every_invalid_record(tmp_path):
    index_path = write_pairs(tmp_path)
    valid = read_records(index_path)[1]
    invalid = [
        valid | {"sentences": [{"raw": " . "}]},
        valid | {"filename": "missing.png"},
        valid | {"changeflag": "maybe"},
        valid | {"sentences": "a house"},
        valid | {"split": None},
        valid | {"split": "trian"},
        7,
    ]
    write_records(index_path, [*invalid, valid])
    with pytest.raises(InvalidDatasetError) as raised:
        PairDataset(tmp_path).load_pairs("train")
    message = str(raised.value)
    assert [number for number in range(1, 9) if f"record {number} " in message] == [*range(1, 8)]
    for value in ("missing.png", "maybe", "trian"):
        assert value in message


def test_load_pairs_rejects_a_duplicate_record(tmp_path):
    index_path = write_pairs(tmp_path)
    write_records(index_path, read_records(index_path)[1:2] * 2)
    with pytest.raises(InvalidDatasetError, match=r"1\.png"):
        PairDataset(tmp_path).load_pairs("train")


def test_load_pairs_prefixes_a_name_that_two_splits_use(tmp_path):
    index_path = write_pairs(tmp_path)
    index_path.write_bytes(index_path.read_bytes().replace(b"2.png", b"0.png"))
    for directory in (tmp_path / "images/val/A", tmp_path / "images/val/B"):
        (directory / "2.png").rename(directory / "0.png")
    dataset = PairDataset(tmp_path)
    assert dataset.load_pairs("train")[0].name == "train/0"
    assert dataset.load_pairs("val")[0].name == "val/0"


def test_check_images_reports_corrupt_16_bit_and_mismatched_images(tmp_path):
    images = write_pairs(tmp_path).parent / "images"
    (images / "train/A/0.png").write_bytes((images / "train/A/0.png").read_bytes()[:999])
    Image.new("I;16", (256, 256), 900).save(images / "train/A/1.png")
    Image.new("RGB", (64, 64)).save(images / "val/B/3.png")
    dataset = PairDataset(tmp_path)
    with pytest.raises(InvalidDatasetError) as raised:
        dataset.check_images(dataset.load_pairs("train") + dataset.load_pairs("val"))
    assert [number for number in range(4) if f"{number}.png" in str(raised.value)] == [0, 1, 3]


@pytest.mark.slow
def test_train_rejects_a_corrupt_image_before_creating_the_run(himec, tmp_path):
    pytest.importorskip("torch")
    directory = write_pairs(tmp_path / "data").parent
    (directory / "images/val/B/3.png").write_bytes(b"")
    status, _, errors = himec("train", directory, "-o", tmp_path / "run", "--preset", "paper")
    assert status == 1
    assert "3.png" in errors
    assert not (tmp_path / "run").exists()


def test_open_image_reports_the_operating_system_error(tmp_path):
    with pytest.raises(InvalidDatasetError) as raised:
        open_image(tmp_path)
    assert raised.value.__cause__.strerror in str(raised.value)


def test_load_pairs_accepts_string_tokens_and_any_scene_value(tmp_path):
    index_path = write_pairs(tmp_path)
    record = read_records(index_path)[0] | {"sentences": [{"tokens": "a house"}], "scene": ["a"]}
    write_records(index_path, [record])
    (pair,) = PairDataset(tmp_path).load_pairs("train")
    assert pair.captions == ("a house",)
    assert pair.scene == "['a']"


@given(st.lists(st.booleans()), st.booleans())
def test_select_holdout_takes_a_fifth_of_each_label(labels, selected_label):
    rows = zip(select_holdout(labels), labels, strict=True)
    is_held_out = [flag for flag, label in rows if label == selected_label]
    assert sum(is_held_out) == round(len(is_held_out) / 5)
