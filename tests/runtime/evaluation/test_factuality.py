import numpy as np
from PIL import Image

from model_runtime.datasets.pairs import Pair
from model_runtime.evaluation.factuality import score_factuality
from model_runtime.evaluation.metrics import Bootstrap


def test_score_factuality_checks_numbers_and_sides_against_the_mask(tmp_path):
    mask = np.zeros((256, 256), bool)
    mask[10:30, 100:120] = True
    mask[10:30, 140:160] = True
    path = tmp_path / "mask.png"
    Image.fromarray(mask).save(path)
    captions = [
        "Two new villas rose in the upper part.",
        "A house rose at the top left.",
        "Three houses rose.",
        "A row of houses rose.",
    ]
    results = score_factuality([Pair("pair", path, path, path)] * 4, captions, Bootstrap("abcd"))
    assert results["numbers_stated"].value == 3
    assert results["numbers_right"].value == 33.3333
    assert results["small_counts_stated"].value == 75
    assert results["sides_stated"].value == 3
    assert results["sides_right"].value == 66.6667
