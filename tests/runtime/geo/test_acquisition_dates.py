from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_runtime.geo.acquisition_dates import DateSource, parse_file_name_date, parse_tag_date
from model_runtime.geo.raster import Raster, RasterInput
from tests.support.planning import write_dated


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("ACQUISITIONDATETIME", "2020-06-01 10:30:00", "2020-06-01 10:30:00"),
        ("AcquisitionDate", "2020/06/01", "2020-06-01"),
        ("DATE_ACQUIRED", "20200601", "2020-06-01"),
        ("NITF_IDATIM", "20200601103000", "2020-06-01"),
        ("EXIF_DateTimeOriginal", "2020:06:01 10:30:00", "2020-06-01"),
        ("ACQUISITION_DATE", "1 June 2020", "2020"),
        ("ACQUISITION_DATE", "unknown", None),
        ("ACQUISITIONDATETIME", "1970-01-01 00:00:00", None),
        ("TIFFTAG_DATETIME", "2020:06:01 10:30:00", None),
    ],
)
def test_parse_tag_date_reads_only_acquisition_tags(name, value, expected):
    assert getattr(parse_tag_date({name: value}), "text", None) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("m_3411751_sw_11_060_20200515_20201130.tif", "2020-05-15"),
        ("ortho2016.tif", "2016"),
        ("claremont_51_2016.tif", "2016"),
        ("flight_2019-07.jp2", "2019-07"),
        ("https://example.org/2016/ortho.tif", None),
        ("C:\\2016\\ortho.tif", None),
        ("dop_2001_5600.tif", None),
        ("change_2016_to_2020.tif", None),
        ("3f2019ab.tif", None),
        ("tile_0016.tif", None),
        ("20201399.tif", None),
    ],
)
def test_parse_file_name_date_reads_only_unambiguous_dates(name, expected):
    assert getattr(parse_file_name_date(name), "text", None) == expected


@given(st.dates(date(1971, 1, 1), date(2025, 12, 31)), st.sampled_from(["", "-", "_", "."]))
def test_parse_file_name_date_round_trips_a_day(day, separator):
    name = f"ortho_{day.isoformat().replace('-', separator)}_rgb.tif"
    assert parse_file_name_date(name).first_day == day


def test_metadata_takes_precedence_over_the_file_name(pixels, tmp_path):
    path = write_dated(tmp_path / "2016.tif", pixels[0], FLIGHT_DATE="2020-06-01")
    actual = Raster(RasterInput(path)).acquisition_date
    assert (actual.first_day, actual.source) == (date(2020, 6, 1), DateSource.METADATA)
