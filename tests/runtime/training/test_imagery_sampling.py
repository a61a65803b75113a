from copy import deepcopy
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

pytest.importorskip("cv2")

from model_runtime.core.tiles import GAP_FILL
from model_runtime.training.data.imagery import copy_paste, land_cover, occlusion
from model_runtime.training.data.imagery.labels import (
    BARE,
    BUILDING,
    CLOUD,
    GRASS,
    PAVING,
    ROAD,
    TREES,
    UNKNOWN,
    WATER,
    dilate,
    erode,
)
from model_runtime.training.data.imagery.random_crop import sample_transform, warp_image
from model_runtime.training.data.imagery.sample import LabelledImage, Sample, Scene
from model_runtime.training.data.imagery.samplers import PairSampler, PairTargets, SceneMixture
from model_runtime.training.data.imagery.textures import TextureBank

generators = st.integers(0, 2**32).map(np.random.default_rng)
HOUSE = np.s_[60:110, 90:150]


def create_image(cover=GRASS, *, has_house=False):
    image = LabelledImage.from_pixels(np.full((256, 256, 3), 40, np.uint8), cover)
    if has_house:
        image.pixels[HOUSE] = 240
        image.cover[HOUSE] = BUILDING
    return image


def create_scene(image, source="site", pixel_size_m=0.5):
    return Scene(source, "0", pixel_size_m, [image], np.zeros_like(image.cover))


def create_sample(*, house_before=False, house_after=False):
    dates = (create_image(has_house=flag) for flag in (house_before, house_after))
    sample = Sample(*dates, np.zeros((256, 256), np.uint8))
    sample.after.change[HOUSE] = house_after and not house_before
    return sample


TEXTURES = TextureBank([create_scene(create_image(cover)) for cover in (GRASS, BARE, WATER)])


@given(generators, st.floats(0.3, 1), st.floats(1, 2.4))
def test_warp_image_keeps_pixels_and_labels_aligned(rng, pixel_size_m, zoom):
    image = create_image(has_house=True)
    tile = warp_image(image, sample_transform(create_scene(image, "a", pixel_size_m), rng, zoom))
    mismatch = (tile.pixels[..., 0] > 140) != tile.buildings
    outline = dilate(tile.buildings, 2) & ~erode(tile.buildings, 2)
    assert not (mismatch & ~outline)[2:-2, 2:-2].any()


@given(st.dictionaries(st.sampled_from(["changed", "road_built", "removed"]), st.floats(0, 1)))
def test_swap_dates_is_an_involution(tags):
    sample = create_sample(house_after=True)
    sample.tags = tags
    expected = asdict(sample)
    sample.swap_dates()
    sample.swap_dates()
    np.testing.assert_equal(asdict(sample), expected)


def test_swap_dates_turns_construction_into_removal():
    sample = create_sample(house_after=True)
    sample.tags = {"road_built": 1.0}
    sample.swap_dates()
    targets = PairTargets.from_sample(sample, ["road_built", "road_removed"])
    assert targets.change.sum(axis=(1, 2)).tolist() == [0, 3000]
    assert targets.tags.tolist() == [0, 1]


@given(generators)
def test_erase_buildings_labels_the_building_as_new(rng):
    sample = create_sample(house_before=True, house_after=True)
    copy_paste.erase_buildings(sample, TEXTURES, rng)
    assert not sample.before.buildings.any()
    assert np.array_equal(sample.after.change == 1, sample.after.buildings)


@given(generators)
def test_paste_buildings_labels_only_what_the_earlier_date_lacks(rng):
    sample = create_sample()
    copy_paste.paste_buildings(sample, create_image(has_house=True), rng)
    assert sample.after.buildings[HOUSE].all()
    expected = sample.after.buildings & ~sample.before.buildings
    assert np.array_equal(sample.after.change == 1, expected)


@given(generators)
def test_add_decoy_patches_is_no_change(rng):
    sample = create_sample(house_before=True, house_after=True)
    copy_paste.add_decoy_patches(sample, TEXTURES, rng)
    assert sample.derive_tags()["changed"] == 0


@pytest.mark.parametrize(
    ("compose", "cover"), [(land_cover.replace_cover, WATER), (land_cover.add_road, ROAD)]
)
@given(rng=generators)
def test_composed_cover_is_labelled_where_it_is_new(compose, cover, rng):
    sample = create_sample()
    compose(sample, TEXTURES, rng)
    expected = (sample.after.cover == cover) & (sample.before.cover != cover)
    assert np.array_equal(sample.ground_change == 1, expected)


@pytest.mark.parametrize(
    ("earlier_cover", "later_cover", "expected"),
    [(TREES, PAVING, 1), (PAVING | ROAD, GRASS | BARE, 1), (GRASS, BARE, UNKNOWN), (BARE, BARE, 0)],
)
def test_replace_earlier_image_labels_the_transition(earlier_cover, later_cover, expected):
    sample = Sample(*map(create_image, [later_cover] * 2), np.zeros((256, 256), np.uint8))
    land_cover.replace_earlier_image(sample, create_image(earlier_cover), np.random.default_rng(0))
    assert sample.ground_change.max() == expected


@given(generators)
def test_add_cloud_hides_change(rng):
    sample = create_sample(house_after=True)
    sample.ground_change[:] = 1
    occlusion.add_cloud(sample, rng)
    hidden = (sample.before.cover == CLOUD) | (sample.after.cover == CLOUD)
    assume(hidden.any())
    assert not sample.after.change[hidden].any()
    assert not sample.ground_change[hidden].any()


@given(generators)
def test_add_gap_hides_change(rng):
    sample = create_sample(house_after=True)
    expected = deepcopy(sample.after.change)
    occlusion.add_gap(sample, rng)
    expected[(sample.after.pixels == GAP_FILL).all(axis=2)] = 0
    assert np.array_equal(sample.after.change, expected)


def test_scene_mixture_weights_sources_and_not_scenes():
    scenes = [create_scene(create_image(), source) for source in "abbbbc"]
    mixture = SceneMixture(scenes, {"a": 3, "b": 1, "c": 0})
    rng = np.random.default_rng(0)
    sources = [mixture.sample_scene(rng).source for _ in range(2000)]
    assert [sources.count(name) / 2000 for name in "abc"] == pytest.approx(
        [0.75, 0.25, 0], abs=0.03
    )


@given(generators)
def test_sample_pair_leaves_its_scene_unmodified(rng):
    scene = create_scene(create_image(has_house=True))
    expected = asdict(scene)
    PairSampler(SceneMixture([scene], {"site": 1}), {"site": 1}).sample_pair(rng)
    np.testing.assert_equal(asdict(scene), expected)
