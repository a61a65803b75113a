from contextlib import suppress
from dataclasses import replace

import pytest

from model_runtime import ChangeRun, save_changes
from model_runtime.core.errors import (
    OutputExistsError,
    ResumeMismatchError,
    UnreadableRasterError,
)
from model_runtime.geo.reading import StackReader
from model_runtime.geo.stretch import Stretch
from model_runtime.results.layer import ResultLayer
from tests.support.rasters import (
    read_features,
    store_reviews,
    write_raster,
)
from tests.support.saving import ONE_TILE, interrupt_at_five, read_footprints, read_metadata

pytestmark = pytest.mark.slow

READ_TILE = StackReader.read_tile


def test_resume_names_the_option_that_differs(small_run, pair, tmp_path):
    path = save_changes(small_run, tmp_path / "out.gpkg").output
    with pytest.raises(ResumeMismatchError, match=r"sensitivity is 0\.7.* 0\.5"):
        save_changes(ChangeRun(*pair, extent=ONE_TILE, sensitivity=0.7), path, resume=True)


def test_resume_keeps_the_stored_stretch(run, tmp_path):
    path = tmp_path / "out.gpkg"
    (stack,) = run.stacks
    stretch = Stretch(median=100, white=255, gain=1.1)
    rasters = tuple(raster.copy_with_stretch(stretch) for raster in stack.rasters)
    first_run = run.copy_with_stacks([replace(stack, rasters=rasters)])
    with pytest.raises(KeyboardInterrupt):
        save_changes(first_run, path, on_progress=interrupt_at_five)
    save_changes(run, path, resume=True)
    assert read_metadata(path)["job"]["after"]["stretch"]["gain"] == 1.1
    assert run.stacks[0].rasters[1].radiometry.stretch.is_identity


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb"])
def test_resume_after_an_interrupt_gives_the_uninterrupted_result(
    run, small_run, records, tmp_path, suffix
):
    path = tmp_path / f"out{suffix}"
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, path, on_progress=interrupt_at_five)
    (unfinished_path,) = tmp_path.iterdir()
    assert len(read_features(unfinished_path)) == 5
    assert read_metadata(unfinished_path)["complete"] is False
    with pytest.raises(ResumeMismatchError):
        save_changes(small_run, path, resume=True)
    progress = []
    save_changes(run, path, resume=True, on_progress=progress.append)
    assert progress == list(range(6, 13))
    assert [record["caption"] for record in read_features(path)] == [
        record.caption for record in records
    ]
    if suffix == ".gpkg":
        assert read_metadata(path)["complete"]


@pytest.mark.parametrize("suffix", [".gpkg", ".shp"])
def test_save_suggests_resume_for_an_unfinished_run(run, tmp_path, suffix):
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, tmp_path / f"out{suffix}", on_progress=interrupt_at_five)
    with pytest.raises(OutputExistsError) as raised:
        save_changes(run, tmp_path / f"out{suffix}")
    assert raised.value.remedy == "resume"


@pytest.fixture(scope="module")
def cropped_run(pixels, tmp_path_factory):
    """The synthetic pair, cropped so that tile borders run through its new houses."""
    directory = tmp_path_factory.mktemp("cropped")
    dates = (image[180:, 158:] for image in pixels)
    return ChangeRun(*map(write_raster, (directory / "a.tif", directory / "b.tif"), dates))


@pytest.mark.parametrize("stop", [2, 6, 7])
def test_resume_stores_each_footprint_once(cropped_run, tmp_path, stop):
    def interrupt(done_count):
        if done_count == stop:
            raise KeyboardInterrupt

    whole = save_changes(cropped_run, tmp_path / "whole.gpkg")
    with pytest.raises(KeyboardInterrupt):
        save_changes(cropped_run, tmp_path / "out.gpkg", on_progress=interrupt)
    for _ in range(2):
        assert save_changes(cropped_run, tmp_path / "out.gpkg", resume=True).tiles == whole.tiles
    assert read_footprints(tmp_path / "out.gpkg") == read_footprints(tmp_path / "whole.gpkg")
    assert whole.appeared < sum(record.appeared or 0 for record in cropped_run)


def fail_reads(monkeypatch, tile_ids):
    """Make these tiles unreadable, and return the list that records the id of each tile read."""
    read_ids = []

    def read_or_fail(reader, tile_id, out=None):
        read_ids.append(tile_id)
        return None if tile_id in tile_ids else READ_TILE(reader, tile_id, out)

    monkeypatch.setattr(StackReader, "read_tile", read_or_fail)
    return read_ids


def read_result(path):
    """Return the tiles in stored order, and the footprints in sorted order."""
    tiles = ResultLayer(path, "tiles").read()
    footprints = sorted(map(str, read_features(path, "footprints")))
    return {name: column.tolist() for name, column in tiles.columns.items()}, footprints


@pytest.fixture(scope="module")
def clean_result(cropped_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "out.gpkg"
    return save_changes(cropped_run, path), read_result(path)


@pytest.mark.parametrize(
    ("failures", "stop"),
    [([{0}], None), ([{1, 6}, {6}], None), ([{2, 4, 5, 7}], None), ([{1}], interrupt_at_five)],
)
def test_resume_retries_unreadable_tiles(
    cropped_run, clean_result, tmp_path, monkeypatch, failures, stop
):
    path = tmp_path / "out.gpkg"
    for tile_ids in failures:
        fail_reads(monkeypatch, tile_ids)
        with suppress(KeyboardInterrupt):
            save_changes(cropped_run, path, resume=True, on_progress=stop or bool)
    assert "unreadable" in read_result(path)[0]["status"]
    fail_reads(monkeypatch, set())
    for _ in range(2):
        summary = save_changes(cropped_run, path, resume=True)
        assert read_result(path) == clean_result[1]
    expected = clean_result[0]
    assert replace(summary, output=expected.output, footprints_output=expected.output) == expected


def test_retry_of_unreadable_tiles_keeps_edited_footprints(cropped_run, tmp_path, monkeypatch):
    path = tmp_path / "out.gpkg"
    fail_reads(monkeypatch, {0})
    save_changes(cropped_run, path)
    layer = ResultLayer(path, "footprints")
    edited_ids = layer.read_feature_ids().tolist()
    with layer.open_transaction() as database:
        database.execute("UPDATE footprints SET change = 'edited'")
    fail_reads(monkeypatch, set())
    save_changes(cropped_run, path, resume=True)
    assert edited_ids
    assert layer.read_feature_ids("change = 'edited'").tolist() == edited_ids


def test_resume_reads_only_the_tile_that_stays_unreadable(run, tmp_path, monkeypatch):
    read_ids = fail_reads(monkeypatch, {1})
    save_changes(run, tmp_path / "out.gpkg")
    read_ids.clear()
    assert save_changes(run, tmp_path / "out.gpkg", resume=True).unreadable == 1
    assert read_ids == [1]


def test_resume_keeps_footprints_when_a_neighbour_fails(cropped_run, tmp_path, monkeypatch):
    path = tmp_path / "out.gpkg"
    fail_reads(monkeypatch, {6})
    save_changes(cropped_run, path)
    expected = read_result(path)
    fail_reads(monkeypatch, set(range(len(cropped_run))) - {6})
    save_changes(cropped_run, path, resume=True)
    assert read_result(path) == expected


def test_resume_stops_when_a_saved_tile_has_become_unreadable(cropped_run, tmp_path, monkeypatch):
    def interrupt(done_count):
        if done_count == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_changes(cropped_run, tmp_path / "out.gpkg", on_progress=interrupt)
    fail_reads(monkeypatch, {5})
    with pytest.raises(UnreadableRasterError, match="tile 5"):
        save_changes(cropped_run, tmp_path / "out.gpkg", resume=True)


def test_resume_completes_an_overwrite_whose_output_was_deleted(run, small_run, tmp_path):
    path = tmp_path / "out.gpkg"
    save_changes(small_run, path)
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, path, overwrite=True, on_progress=interrupt_at_five)
    path.unlink()
    save_changes(run, path, resume=True)
    assert len(read_features(path, "tiles")) == 12
    assert list(tmp_path.iterdir()) == [path]


def test_resume_after_a_stop_between_layers_loses_no_footprint(run, tmp_path, monkeypatch):
    write = ResultLayer.append

    def write_only_tiles(layer, *arguments, **options):
        if layer.name == "footprints":
            raise KeyboardInterrupt
        write(layer, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(ResultLayer, "append", write_only_tiles)
        with pytest.raises(KeyboardInterrupt):
            save_changes(run, tmp_path / "out.gpkg")
    assert not read_metadata(tmp_path / "out.gpkg")["complete"]
    summary = save_changes(run, tmp_path / "out.gpkg", resume=True)
    assert summary.tiles == 12
    assert summary.appeared == 11
    assert summary.removed == 3


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb"])
def test_resume_keeps_the_review_of_stored_tiles(run, tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, path, on_progress=interrupt_at_five)
    store_reviews(next(tmp_path.iterdir()), {1: "A barn."})
    save_changes(run, path, resume=True)
    assert [feature["correction"] for feature in read_features(path)] == [
        None,
        "A barn.",
        *[None] * 10,
    ]
