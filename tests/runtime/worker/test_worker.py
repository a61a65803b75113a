import json
import subprocess
import sys
from typing import get_args, get_type_hints

import pytest

from himec_qgis.runtime import messages as plugin_messages
from model_runtime.core.errors import InternalError, InvalidJobError, OutputExistsError
from model_runtime.worker import messages
from model_runtime.worker.tasks import HANDLERS, decode_job
from tests.support.rasters import read_features
from tools.package import ROOT

COMMAND = [sys.executable, "-m", "model_runtime.worker"]


def format_describe_job(pair, output):
    rasters = [{"path": str(path)} for path in pair]
    job = {"task": "describe", "rasters": rasters, "options": {}, "policy": {}}
    return json.dumps(job | {"streams_tiles": True, "output": str(output)})


def get_fields_by_tag(typed_dicts, tag_field):
    hints = map(get_type_hints, get_args(typed_dicts))
    return {tag: hint.keys() - {tag_field} for hint in hints for tag in get_args(hint[tag_field])}


@pytest.mark.slow
def test_worker_describes_and_exits_while_stdin_stays_open(pair, result, tmp_path):
    """The plugin keeps the pipe open, and on Windows a pending read of it can block DLL loads."""
    output = tmp_path / "out.gpkg"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(COMMAND, cwd=ROOT, text=True, **pipes) as child:
        print(format_describe_job(pair, output), file=child.stdin, flush=True)
        assert child.wait(timeout=120) == 0
    assert read_features(output) == read_features(result)


@pytest.mark.slow
def test_worker_sends_error_code_and_remedy_when_output_exists(pair, result):
    job = format_describe_job(pair, result)
    process = subprocess.run(COMMAND, cwd=ROOT, input=job, capture_output=True, text=True)
    event = json.loads(process.stdout.splitlines()[-1])
    assert event["code"] == OutputExistsError.code
    assert event["remedy"] == "overwrite"


def test_worker_sends_unexpected_exception_with_code_and_without_credentials(pair):
    # The `TypeError` for an unknown keyword quotes that keyword.
    options = {"https://user:secret@example.org/a.tif?signature=secret": 1}
    job = json.dumps({"task": "preview", "rasters": [{"path": str(pair[0])}], "options": options})
    process = subprocess.run(COMMAND, cwd=ROOT, input=job, capture_output=True, text=True)
    *_, log_event, error_event = map(json.loads, process.stdout.splitlines())
    assert error_event["code"] == InternalError.code
    assert "https://example.org/a.tif" in error_event["text"]
    assert "Traceback" in log_event["text"]
    assert "secret" not in process.stdout + process.stderr


@pytest.mark.parametrize(
    "line", [b"", b'{"task": "unknown"}', b'{"task": "doctor"}', b'{"task": "doctor", "device": 1}']
)
def test_decode_job_rejects_invalid_message(line):
    with pytest.raises(InvalidJobError):
        decode_job(line)


def test_decode_job_accepts_unbounded_nodata_range():
    raster = {"path": "a.tif", "nodata": [[250, float("inf")]]}
    job = decode_job(json.dumps({"task": "preview", "rasters": [raster], "options": {}}).encode())
    assert job.rasters[0].nodata == ((250, float("inf")),)


def test_plugin_jobs_have_the_fields_of_worker_jobs():
    common_fields = set(messages.Job.__struct_fields__)
    expected = {
        job.__struct_config__.tag: {*job.__struct_fields__} - common_fields for job in HANDLERS
    }
    assert get_fields_by_tag(plugin_messages.Job, "task") == expected


def test_plugin_events_have_the_fields_of_worker_events():
    events = messages.Event.__subclasses__()
    expected = {event.__struct_config__.tag: set(event.__struct_fields__) for event in events}
    assert get_fields_by_tag(plugin_messages.Event, "event") == expected
