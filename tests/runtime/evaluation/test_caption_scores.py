import os
import shutil

import pytest

from model_runtime.evaluation.caption_scores import build_text_metrics, match_reference_spelling
from model_runtime.evaluation.change_captions import evaluate_change_captions
from model_runtime.evaluation.meteor import compute_meteor
from model_runtime.evaluation.metrics import compute_metric_values
from tests.support.datasets import write_pairs

REFERENCES = [["two houses are built on the left"], ["a road appears in the woods"]]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_is_100_for_the_references():
    captions = ["Two houses are built on the left.", *REFERENCES[1]]
    assert compute_meteor(REFERENCES, captions).value == 100


@pytest.mark.skipif(os.name == "nt", reason="the failing java is a shell script")
def test_meteor_is_undefined_if_java_fails_to_start(tmp_path, monkeypatch):
    (tmp_path / "java").write_text("#!/bin/sh\nexit 1\n", encoding="utf-8")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert compute_meteor(REFERENCES, ["a", "b"]).value is None


def test_text_metrics_score_an_empty_caption_zero():
    scores = compute_metric_values(build_text_metrics(REFERENCES, [*REFERENCES[0], ""]), 2)
    assert scores["cider"] == pytest.approx(1000 / 2)
    assert scores["rouge_l"] == pytest.approx(100 / 2)


@pytest.mark.parametrize("spelling", ["bareland", "bare land"])
def test_match_reference_spelling_follows_the_references(spelling):
    references = [[f"a house on the {spelling}"]]
    captions = match_reference_spelling(references, ["A road on the bare land."])
    assert captions == [f"A road on the {spelling}."]


def test_evaluate_change_captions_returns_the_respelled_captions_for_meteor(tmp_path):
    index = write_pairs(tmp_path, "LEVIR-CC")
    index.write_text(index.read_text().replace("at the top", "on the bareland"))
    captions = ["Nothing has changed.", "A house is on the bare land."]
    evaluation = evaluate_change_captions(lambda _: captions, tmp_path, "val")
    assert evaluation.captions == ["Nothing has changed.", "A house is on the bareland."]
    assert evaluation.scores["bare_land_joined"] == 1
