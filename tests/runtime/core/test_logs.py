import io
import logging

import pytest

from model_runtime.core.logs import route_logs

logger = logging.getLogger("model_runtime.example")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://user:secret@example.org/a.tif", "https://example.org/a.tif"),
        ("/vsicurl/https://example.org/a.tif?sig=secret", "/vsicurl/https://example.org/a.tif"),
        ("/vsicurl?url=secret", "/vsicurl"),
        ("/vsis3/bucket/a.tif|credential:KEY=secret", "/vsis3/bucket/a.tif"),
        ("PG:dbname=gis password='a secret'", "PG:dbname=gis "),
        ("rasters/what?.tif", "rasters/what?.tif"),
    ],
)
def test_route_logs_removes_credentials_from_message_and_traceback(source, expected):
    stream = io.StringIO()
    with route_logs(logging.StreamHandler(stream), logging.INFO):
        logger.info("Opening %s", source, exc_info=OSError(source))
    assert stream.getvalue().splitlines() == [
        f"INFO model_runtime.example: Opening {expected}",
        f"OSError: {expected}",
    ]
