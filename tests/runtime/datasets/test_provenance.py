import pytest

from model_runtime.core.model_directory import ModelDirectory
from model_runtime.datasets.provenance import Restriction, find_restriction, get_credit_line
from tools.model_card import MODEL_CARD, render_model_card


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["naip", "ucm", "timm/vit_base_patch14_dinov2.lvd142m"], Restriction.NONE),
        (["naip", "timm/resnet18.tv_in1k"], Restriction.NON_COMMERCIAL),
        (["naip", "unlisted"], Restriction.NON_COMMERCIAL),
        (["wildfire", "levir", "naip"], Restriction.ACADEMIC),
    ],
)
def test_find_restriction_returns_the_strictest(sources, expected):
    assert find_restriction(map(get_credit_line, sources)) is expected


def test_model_card_has_the_licence_and_credits_of_the_bundled_manifest():
    text = MODEL_CARD.read_text(encoding="utf-8")
    assert render_model_card(text, ModelDirectory().manifest) == text
