"""`SemanticPredictor`, on vision outputs that the tests draw."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from model_runtime.core.batches import TileBatch
from model_runtime.core.change_classes import SEMANTIC_CLASSES
from model_runtime.core.manifest import Architecture
from model_runtime.core.model_directory import MEMORY_GRAPH, VISION_GRAPH, ModelDirectory
from model_runtime.core.records import Kind, Size, Status
from model_runtime.core.tokens import SPECIAL_TOKENS
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.engines.pair_graph import run_pair_graph
from model_runtime.predictors.dates import DateSegmenter
from model_runtime.predictors.registry import create_predictor
from model_runtime.predictors.semantic_attributes import TileOutputs, measure_change
from model_runtime.text.constraints import get_banned_tokens, has_repeated_verb
from model_runtime.text.grammar import build_sentence_patterns, has_sentence_patterns
from model_runtime.text.parser import is_unspecific, parse_change_type
from model_runtime.text.templates import render_template_caption

MAX_WORDS = 24
CELL_COUNT = 32
VOCABULARY = [*SPECIAL_TOKENS, "built", "appears", "appear"]


class DrawnEngine(OnnxEngine):
    """Returns the outputs of one changed tile of grass, on which boxes are drawn.

    A box is (top, bottom, left, right) in pixels. The decoder prefers the last allowed word.
    """

    run_vision = run_pair_graph

    def __init__(self):
        shapes = {
            "tags": (len(SEMANTIC_CLASSES.tags),),
            "masks": (2, 256, 256),
            "buildings": (2, 256, 256),
            "covers": (2, len(SEMANTIC_CLASSES.covers), CELL_COUNT, CELL_COUNT),
            "ground_change": (1, 64, 64),
            "features": (8, 2, 2),
        }
        self.logits = {name: np.full((1, *shape), -9, np.float32) for name, shape in shapes.items()}
        self.set_tag("changed")
        for date in (0, 1):
            self.draw_cover(date, "grass", (0, 256, 0, 256))

    def run_graph(self, graph_name, inputs):
        if graph_name == VISION_GRAPH:
            return {name: values.copy() for name, values in self.logits.items()}
        if graph_name == MEMORY_GRAPH:
            return {"memory": np.zeros((len(inputs["features"]), 1, 1, 2), np.float32)}
        scores = np.arange(len(VOCABULARY), dtype=np.float32)
        return {"logits": scores[None, None], "present": inputs["past"]}

    def set_tag(self, tag):
        self.logits["tags"][0, SEMANTIC_CLASSES.tags.index(tag)] = 9

    def select_box(self, name, box):
        values = self.logits[name][0]
        top, bottom, left, right = (edge * values.shape[-1] // 256 for edge in box)
        return values[..., top:bottom, left:right]

    def draw_building(self, box, channel=0, logit=9):
        self.select_box("masks", box)[channel] = logit
        self.select_box("buildings", box)[1 - channel] = logit

    def draw_cover(self, date, cover, box):
        """Draw `cover`, or an even mixture of all covers if it is None."""
        cells = self.select_box("covers", box)[date]
        cells[:] = -9
        if cover:
            cells[SEMANTIC_CLASSES.covers.index(cover)] = 9

    def draw_ground_change(self, before, after, box):
        self.select_box("ground_change", box)[:] = 9
        self.draw_cover(0, before, box)
        self.draw_cover(1, after, box)

    def measure_change(self):
        return measure_change(TileOutputs.from_batch(self.logits, 0, SEMANTIC_CLASSES))

    def render_caption(self):
        return render_template_caption(self.measure_change().attributes)


@pytest.fixture
def engine():
    return DrawnEngine()


@pytest.fixture(scope="module")
def manifest():
    return replace(
        ModelDirectory().manifest,
        architecture=Architecture.SEMANTIC,
        classes=SEMANTIC_CLASSES,
        vocabulary=VOCABULARY,
        change_threshold=0.0,
    )


@pytest.fixture
def predict(manifest, engine):
    def predict_batch(later_value=1):
        before = np.zeros((1, 256, 256, 3), np.uint8)
        tiles = TileBatch.from_dates(before, before + later_value)
        return create_predictor(manifest, engine).predict(tiles)

    return predict_batch


def test_changed_tile_has_position_and_size_fields(engine, predict):
    engine.draw_building((16, 48, 16, 48))
    expected = {"position": "top left", "size": Size.SMALL, "changed_fraction": 0.0156}
    assert expected.items() <= predict().get_row(0).items()


def test_decoder_cannot_repeat_a_verb(engine, predict):
    engine.draw_building((16, 48, 16, 48))
    assert predict().get_row(0)["caption"] == "Appear built."


def test_identical_dates_are_unchanged(engine, predict):
    engine.draw_building((16, 48, 16, 48))
    assert predict(later_value=0).get_row(0)["changed"] is False


def test_tile_without_evidence_is_unchanged(predict):
    assert predict().get_row(0)["changed"] is False


def test_faint_building_is_evidence_in_a_clear_tile(engine, predict):
    engine.draw_building((16, 48, 16, 48), logit=-1)
    assert predict().get_row(0)["appeared"] == 1


@pytest.mark.parametrize("date", [0, 1])
def test_change_under_cloud_or_its_margin_is_not_reported(engine, predict, date):
    engine.draw_cover(date, "cloud", (0, 64, 0, 256))
    engine.draw_building((20, 72, 16, 48), channel=date)
    engine.select_box("ground_change", (0, 64, 0, 256))[:] = 9
    engine.set_tag("road_removed")
    prediction = predict()
    assert prediction.get_row(0)["changed"] is False
    assert prediction.get_row(0)["coverage"] == round(1 - 72 / 256, 4)
    assert not any(mask.binary.any() for mask in prediction.masks.values())


def test_building_beside_cloud_is_counted(engine, predict):
    engine.draw_cover(0, "cloud", (0, 64, 0, 256))
    engine.draw_building((20, 50, 16, 48))
    engine.draw_building((120, 150, 16, 48))
    assert predict().get_row(0)["appeared"] == 1


def test_building_mask_has_only_the_gaps_of_its_own_date(manifest, engine):
    engine.draw_cover(0, "cloud", (0, 64, 0, 256))
    engine.draw_building((20, 50, 16, 48))
    tiles = TileBatch.from_dates(*np.zeros((2, 1, 256, 256, 3), np.uint8))
    dates = DateSegmenter(manifest, engine).segment_dates(tiles)
    assert dates.building_logits[0, :, 30, 30].tolist() == [-np.inf, 9]


def test_mostly_clouded_tile_is_obscured(engine, predict):
    engine.draw_cover(1, "cloud", (0, 184, 0, 256))
    engine.draw_building((220, 250, 16, 48))
    fields = {name: value for name, value in predict().get_row(0).items() if value is not None}
    assert fields == {"status": Status.OBSCURED, "coverage": 0.25, "cloud": 0.75}


def test_speck_of_cloud_is_ignored(engine, predict):
    engine.draw_cover(1, "cloud", (104, 120, 104, 120))
    assert predict().get_row(0)["coverage"] == 1


def test_large_roof_is_not_cloud(engine, predict):
    engine.draw_cover(1, "cloud", (0, 256, 0, 256))
    engine.draw_building((0, 256, 0, 256))
    assert predict().get_row(0)["kind"] is Kind.BUILT


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((110, 140, 110, 140), "a house has"),
        ((0, 20, 110, 140), "a building has"),
        ((80, 180, 80, 180), "a large building has"),
        ((0, 10, 50, 200), "part of a large building has"),
    ],
)
def test_building_noun_depends_on_the_known_size(engine, box, expected):
    engine.draw_building(box)
    assert engine.render_caption().startswith(expected)


def test_extension_of_a_large_roof_is_not_a_house(engine):
    engine.select_box("buildings", (50, 150, 50, 150))[:] = 9
    engine.draw_building((150, 170, 100, 130))
    assert engine.render_caption().startswith("part of a large building")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("grass", "water", "a large area of grass at the top is now under water"),
        ("water", None, "water has receded from a large area at the top"),
        ("grass", "bare", "vegetation has been cleared from a large area at the top"),
        ("bare", "road", "a road has been built"),
        (None, None, "the ground has changed in about half of the scene at the top"),
    ],
)
def test_ground_change_names_only_certain_covers(engine, before, after, expected):
    engine.draw_ground_change(before, after, (0, 128, 0, 256))
    assert engine.render_caption() == expected


def test_driveway_beside_a_new_house_is_not_a_road(engine):
    engine.draw_building((100, 130, 100, 130))
    engine.draw_ground_change("grass", "road", (132, 200, 100, 120))
    assert "road" not in engine.render_caption()


def test_major_ground_change_outweighs_a_road_tag(engine):
    engine.draw_ground_change("grass", "bare", (0, 128, 0, 256))
    engine.set_tag("road_removed")
    assert engine.render_caption().startswith("vegetation has been cleared")


def test_flooded_road_is_not_removed(engine):
    engine.draw_ground_change("road", "water", (0, 128, 0, 256))
    assert engine.render_caption().endswith("is now under water")


@pytest.mark.parametrize("cover", ["bare", "water"])
def test_same_stable_cover_on_both_dates_is_unchanged(engine, cover):
    engine.draw_ground_change(cover, cover, (0, 128, 0, 256))
    assert engine.measure_change() is None


def test_stripped_vegetation_is_described_beside_a_building(engine):
    engine.draw_ground_change("trees", "bare", (0, 128, 0, 256))
    engine.draw_building((200, 230, 100, 130))
    expected = "a house has been built while trees have been cleared from a large area"
    assert engine.render_caption() == expected


def draw_boxes(sides):
    corner, side = st.sampled_from(range(0, 256, 32)), st.sampled_from(sides)
    return st.builds(lambda y, x, h, w: (y, y + h, x, x + w), corner, corner, side, side)


COVERS = st.sampled_from([None, *SEMANTIC_CLASSES.covers])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    buildings=st.lists(
        st.tuples(draw_boxes([12, 24, 90]), st.integers(0, 1), st.sampled_from([-1.5, 0.5, 9])),
        max_size=6,
    ),
    ground=st.none() | st.tuples(COVERS, COVERS, draw_boxes([64, 160, 256])),
    tags=st.sets(st.sampled_from(SEMANTIC_CLASSES.tags)),
)
def test_every_measured_change_has_a_target_that_the_constraints_allow(buildings, ground, tags):
    engine = DrawnEngine()
    for building in buildings:
        engine.draw_building(*building)
    if ground:
        engine.draw_ground_change(*ground)
    for tag in tags:
        engine.set_tag(tag)
    change = engine.measure_change()
    assume(change)
    attributes = change.attributes
    assert attributes.tags <= set(SEMANTIC_CLASSES.attribute_tags)
    targets = [render_template_caption(attributes)]
    if has_sentence_patterns(attributes):
        patterns = build_sentence_patterns(attributes)
        targets += [pattern.render([slot[0] for slot in pattern.slots]) for pattern in patterns]
    for target in targets:
        assert get_banned_tokens(attributes, SEMANTIC_CLASSES).isdisjoint(target.split())
        assert len(target.split()) < MAX_WORDS
        assert not has_repeated_verb(target)
        assert not is_unspecific(target)
        assert parse_change_type(target) is attributes.kind
