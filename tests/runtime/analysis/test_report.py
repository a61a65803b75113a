import base64
import io
import re
import shutil
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from rasterio.crs import CRS

from model_runtime import (
    ChangeRun,
    FolderRun,
    RasterInput,
    save_changes,
    summarise_zones,
    write_report,
)
from model_runtime.analysis.overview import compute_north_angle
from model_runtime.analysis.tile_images import View
from model_runtime.core.errors import (
    ForeignOutputError,
)
from model_runtime.datasets.synthetic.scene import write_pair
from tests.support.parcels import create_box, draw_buildings
from tests.support.rasters import (
    create_map_box,
    read_features,
    store_reviews,
    write_raster,
    write_shapes,
)

MARKUP = '<script>x()</script><img src="x"> {{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self._text = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = re.sub(r"\s+", " ", "".join(self._text))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self._text.append(data)

    def decode_images(self):
        contents = (base64.b64decode(link.split(",")[1]) for link in self.links if link[0] != "#")
        return [np.array(Image.open(io.BytesIO(content)), int) for content in contents]


@pytest.fixture
def render_report(tmp_path):
    def render_report(result, **options):
        write_report(result, tmp_path / "report.html", overwrite=True, **options)
        return Page(tmp_path / "report.html")

    return render_report


def test_report_is_self_contained_and_shows_the_largest_changes(
    render_report, result, records, pixels, pair
):
    page = render_report(result, pictures=2)
    assert all(link.startswith(("data:image/jpeg", "#")) for link in page.links)
    for expected_text in (
        "11 buildings built",
        "3 buildings removed",
        "Academic use only",
        "2 largest of 5",
    ):
        assert expected_text in page.text
    assert records[10].caption in page.text
    assert str(pair[0].parent) not in page.text
    overview, before, after, *_ = page.decode_images()
    assert np.abs(overview[260:500] - pixels[1][260:500]).mean() < 3
    for image, date in zip((before, after), pixels, strict=True):
        assert np.abs(image - date[512:, 512:768]).mean() < 3
    assert page.tags.count("polygon") == 8 + 3


def test_report_applies_the_review_and_escapes_markup(render_report, result, records):
    store_reviews(result, {1: MARKUP, 8: "rejected", 10: "accepted", 5: "A missed shed."})
    page = render_report(result, title=MARKUP, before_date=MARKUP)
    assert page.text.count(MARKUP) == 4
    assert not {"script", "img"} & set(page.tags)
    assert records[8].caption not in page.text
    for expected_text in (
        "0 buildings removed",
        "1 accepted, 2 corrected, 1 rejected",
        "A missed shed.",
    ):
        assert expected_text in page.text


def test_each_figure_has_one_number(render_report, result, tmp_path):
    render_report(result, pictures=0)
    figures = re.findall(r"<div><b>.*?</div>", (tmp_path / "report.html").read_text("utf-8"))
    texts = [re.sub(r"<.*?>", "", figure) for figure in figures]
    assert {len(re.findall(r"[0-9][0-9,]*", text)) for text in texts} == {1}


def test_card_caption_never_contradicts_its_count(render_report, result):
    store_reviews(result, {10: "Three shops are built."})
    assert "Shops are built. The model said" in render_report(result, pictures=1).text


def test_overview_shows_outlines_and_north(render_report, result, tmp_path):
    building = create_box(100, 150, 20, 10)
    draw_buildings(result, [building])
    overview = render_report(result, pictures=0).decode_images()[0]
    assert np.abs(overview[299:302, 220] - (230, 159, 0)).max(axis=1).min() < 60
    assert re.search(
        r'class="north".*rotate\(-?0.0\)', (tmp_path / "report.html").read_text("utf-8")
    )


def test_north_angle_follows_the_meridian_in_a_polar_crs():
    view = View(CRS.from_epsg(3995), Affine(1, 0, 1_000_000, 0, -1, 128))
    assert compute_north_angle(view) == pytest.approx(-90, abs=0.1)


def test_report_uses_the_dates_bands_and_shift_of_the_run(render_report, pair, pixels, tmp_path):
    # Markup that is also a valid file name on Windows.
    after = write_raster(tmp_path / "&lt;b.tif", np.roll(pixels[1], 12, 1)[..., ::-1])
    with rasterio.open(after, "r+") as dataset:
        dataset.update_tags(ACQUISITIONDATETIME="2020-05-17 10:30:00")
    run = ChangeRun(
        pair[0], RasterInput(after, (3, 2, 1)), extent=create_map_box(300, 9, 310, 19).bounds
    )
    page = render_report(save_changes(run, tmp_path / "out.gpkg").output)
    assert "2020-05-17 &lt;b.tif" in page.text
    assert re.search("12 pixels right.*; this is corrected", page.text)
    assert np.abs(page.decode_images()[2] - pixels[1][:256, 256:512]).mean() < 3


def test_report_states_that_a_run_is_unfinished(render_report, pair, tmp_path):
    with pytest.raises(ZeroDivisionError):
        save_changes(
            ChangeRun(*pair),
            tmp_path / "out.gpkg",
            on_progress=lambda done_count: 1 / (done_count - 2),
        )
    assert "covers 2 of its 12 tiles" in render_report(tmp_path / "out.gpkg").text


def test_report_separates_the_footprints_of_pairs_without_a_crs(render_report, pixels, tmp_path):
    for name, date in zip("AB", pixels, strict=True):
        (tmp_path / name).mkdir()
        for col in (1, 3):
            Image.fromarray(date[:256, 256 * col : 256 * col + 256]).save(
                tmp_path / name / f"{col}.png"
            )
    (tmp_path / "A" / "odd.png").write_text("Not an image.")
    page = render_report(
        save_changes(FolderRun(tmp_path / "A", tmp_path / "B"), tmp_path / "o.gpkg").output
    )
    assert page.tags.count("polygon") == 3
    assert len(page.decode_images()) == 4
    assert "A/odd.png" in page.text


def test_report_and_zones_commands_read_a_result_of_release_0_1(himec, tmp_path):
    result = shutil.copy(Path(__file__).parents[2] / "stored" / "release_0.1.0.gpkg", tmp_path)
    # The stored paths are those of the plugin's sample pair, which may exist on this machine.
    with closing(sqlite3.connect(result)) as database, database:
        database.execute("UPDATE gpkg_metadata SET metadata = replace(metadata, '/tmp/', '/gone/')")
    command = ["report", result, "-o", tmp_path / "r.html"]
    assert "; name the rasters with --before" in himec(*command)[2]
    before, after = write_pair(tmp_path / "rasters")
    assert himec(*command, "--before", before, "--after", after)[0] == 0
    assert "11 buildings built" in Page(tmp_path / "r.html").text
    assert "--overwrite" in himec(*command)[2]
    zones = write_shapes(tmp_path / "zones.fgb", [create_map_box(0, 0, 1024, 768)])
    summarise_zones(result, zones, tmp_path / "out.fgb")
    assert read_features(tmp_path / "out.fgb")[0]["removed"] == 3


def test_report_finds_rasters_that_moved_with_the_result(render_report, pair, tmp_path):
    (tmp_path / "old").mkdir()
    run = ChangeRun(*(shutil.copy(path, tmp_path / "old") for path in pair))
    save_changes(run, tmp_path / "old" / "out.gpkg")
    assert (
        len(render_report((tmp_path / "old").rename(tmp_path / "new") / "out.gpkg").decode_images())
        == 11
    )


def test_overwrite_refuses_a_users_own_page(result, tmp_path):
    (path := tmp_path / "index.html").write_text("<p>Notes on HIMEC</p>", encoding="utf-8")
    with pytest.raises(ForeignOutputError):
        write_report(result, path, overwrite=True)
    assert path.read_text(encoding="utf-8") == "<p>Notes on HIMEC</p>"
