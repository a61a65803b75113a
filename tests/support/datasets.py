"""Tiny generated data sets, in each real one's layout."""

import json
import re
from functools import cache
from importlib.resources import files

import numpy as np
from PIL import Image

from model_runtime.datasets.synthetic.scene import draw_pair

CHANGED, UNCHANGED = " Two houses rose at the top .", " the scene is the same as before ."


@cache
def _draw_scene():
    # Another scene than the demo's, which is never trained on.
    return draw_pair(seed=1)


def _save_image(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def write_pairs(directory, layout="LEVIR-MCI"):
    """Write two pairs in each split, and return the captions file."""
    records = []
    for number, split in enumerate(["train", "train", "val", "val", "test", "test"]):
        changed, name, col = number % 2, f"{number}.png", number % 4
        before, after = (date[:256, 256 * col : 256 * (col + 1)] for date in _draw_scene())
        caption = CHANGED if changed else UNCHANGED
        tokens = caption.split()[:-1]
        if layout == "SECOND-CC":
            images = {
                f"{split}/{kind}/{date}": pixels
                for kind in ("rgb", "sem")
                for date, pixels in zip("AB", (before, after), strict=True)
            }
            record = {"sentences": [{"tokens": tokens}] * (5 - number % 3)}
        else:
            images = {f"images/{split}/A": before, f"images/{split}/B": after}
            record = {
                "filepath": split,
                "changeflag": changed,
                "sentences": [{"raw": caption, "tokens": tokens}] * 5,
            }
        if layout == "LEVIR-MCI":
            label = (
                np.uint8(255)
                * (np.abs(after.astype(int) - before).max(axis=2) > 40)
                * np.uint8(changed)
            )
            label[-8:] = 128
            images[f"images/{split}/label"] = np.dstack([label] * 3)
        for subdirectory, pixels in images.items():
            _save_image(pixels, directory / subdirectory / name)
        records.append({"filename": name, "split": split} | record)
    index = directory / ("SECOND-CC-AUG.json" if layout == "SECOND-CC" else "LevirCCcaptions.json")
    index.write_text(json.dumps({"images": records}))
    return index


def write_scene_images(directory):
    """Write two classes of images in the UCM-Captions layout."""
    records = []
    for first_number, caption, objects in (
        (1, "It is farmland .", ["field"]),
        (401, "Buildings surounded by trees .", ["buildings", "trees"]),
    ):
        for offset, split in enumerate(["train"] * 12 + ["val"]):
            _save_image(
                _draw_scene()[first_number > 1][8 * offset : 8 * offset + 256, :256],
                directory / "images" / f"{first_number + offset}.png",
            )
            record = {
                "filename": f"{first_number + offset}.png",
                "split": split,
                "objects": objects,
            }
            records.append(record | {"sentences": [{"raw": caption}] * 5})
    (directory / "dataset.json").write_text(json.dumps({"images": records}))
    return directory


def write_masked_scenes(directory, source="egypt", date_keys=("before", "after")):
    """Write an `index.jsonl` with one scene in `train` and one in `val`."""
    records = []
    for split in ("train", "val"):
        mask = np.zeros((256, 256), np.uint8)
        mask[100:130, 100:130] = 1
        dates = (date[256:512, :256] for date in _draw_scene())
        images = dict(zip(date_keys, dates, strict=False)) | {"mask": mask}
        for key, pixels in images.items():
            _save_image(pixels, directory / f"{split}_{key}.png")
        paths = {key: f"{split}_{key}.png" for key in images}
        records.append(json.dumps({"source": source, "name": split, "split": split} | paths))
    (directory / "index.jsonl").write_text("\n".join(records))
    return directory


def write_tiny_preset(directory, name, **values):
    """Write the preset `name` with `values` replaced in every table, and no pretrained weights."""
    # Not through `training.preset`, which imports torch.
    text = (files("model_runtime.training") / f"presets/{name}.toml").read_text(encoding="utf-8")
    for key, value in (values | {"pretrained": '""'}).items():
        text, match_count = re.subn(rf"(?m)^{key} = .*", f"{key} = {value}", text)
        assert match_count, key
    (directory / "tiny.toml").write_text(text)
    return directory / "tiny.toml"
