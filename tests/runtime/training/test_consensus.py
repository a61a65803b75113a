from model_runtime.core.attributes import ChangeAttributes
from model_runtime.training.data.consensus import ConsensusCaptioner


def test_select_caption_uses_the_majority_wording_with_the_given_attributes():
    frequent = "two buildings have been constructed at the top"
    rare = "two houses appear at the top"
    groups = [(ChangeAttributes(2, position="top"), [frequent, frequent, rare])] * 9
    groups += [(ChangeAttributes(20), ["many houses appear"])] * 30
    captioner = ConsensusCaptioner([], groups, max_words=24)
    caption = captioner.select_caption(ChangeAttributes(3, position="bottom"))
    assert caption == "three buildings have been constructed at the bottom"
