"""A model's mask classes in the summary, the stored style and the report."""

import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest

from model_runtime import ChangeRun, save_changes, write_report
from model_runtime.predictors.registry import PREDICTORS
from tests.runtime.predictors.test_registry import (  # noqa: F401
    CLASS_NAMES,
    StripePredictor,
    stripe_model,
)
from tests.support.rasters import create_map_box


@pytest.fixture
def summary(stripe_model, pair, result, monkeypatch):  # noqa: F811
    """The summary of a five-class run that overwrites a result of the bundled model."""
    monkeypatch.setitem(PREDICTORS, "stripes", StripePredictor)
    extent = create_map_box(0, 0, 9, 9).bounds
    run = ChangeRun(*pair, extent=extent, model=stripe_model, device="cpu", align=False)
    return save_changes(run, result, overwrite=True)


def test_summary_counts_each_mask_class(summary):
    assert summary.footprint_counts == dict.fromkeys(CLASS_NAMES, 1)
    assert summary.appeared == 1
    assert summary.removed == 0
    assert "1 flooded" in str(summary)


def test_stored_style_has_a_category_in_the_color_of_each_mask_class(summary):
    with closing(sqlite3.connect(summary.output)) as database:
        query = "SELECT styleQML FROM layer_styles WHERE f_table_name = 'footprints'"
        ((qml,),) = database.execute(query)
    style = ElementTree.fromstring(qml)
    assert tuple(category.get("value") for category in style.iter("category")) == (
        *CLASS_NAMES,
        "rejected",
    )
    lines = style.iterfind(".//symbol/layer[last()]//*[@name='outline_color']")
    assert [line.get("value") for line in lines][:-1] == ["51,102,153,255"] * len(CLASS_NAMES)


def test_report_counts_and_outlines_each_mask_class(summary, tmp_path):
    write_report(summary.output, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count('<polygon stroke="#336699"') == len(CLASS_NAMES)
    assert "footprint: flooded" in page
