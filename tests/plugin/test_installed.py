"""The built zip, in a new profile, under the real QGIS programs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from qgis.core import Qgis, QgsCoordinateTransformContext, QgsVectorFileWriter, QgsVectorLayer

from tests.plugin.helpers import (
    PERMITS,
    build_index_variables,
    count_pdf_pages,
    create_large_raster,
    create_parcels,
    read_captions,
    read_pdf_text,
    wait_until,
)
from tests.support.servers import create_file_responder, serve_http
from tools.desktop import create_profile
from tools.install import install_plugin
from tools.package import ROOT, build_zip


@pytest.fixture
def profile(tmp_path):
    yield create_profile(tmp_path)
    shutil.rmtree(tmp_path / "profiles")


@pytest.fixture
def run_program(profile, tmp_path):
    """Runs a program in a new profile, with the checkout off its path."""
    paths = [path for path in os.environ["PYTHONPATH"].split(os.pathsep) if path != str(ROOT)]
    environment = os.environ | {
        "QGIS_CUSTOM_CONFIG_PATH": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(paths),
    }

    def run_program(program, *arguments, wrapper=(), **variables):
        # Debian's wrapper script passes an option that qgis_process rejects.
        command = [
            *wrapper,
            shutil.which(f"{program}.bin", path=Path(sys.executable).parent) or program,
            *map(str, arguments),
        ]
        return subprocess.run(
            command,
            env=environment | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run_program


def write_parcels(path):
    options = QgsVectorFileWriter.SaveVectorOptions()
    context = QgsCoordinateTransformContext()
    QgsVectorFileWriter.writeAsVectorFormatV3(create_parcels(), str(path), context, options)


def read_footprint_years(path):
    layer = QgsVectorLayer(f"{path}|layername=footprints")
    return {(row["date_from"].year(), row["date_to"].year()) for row in layer.getFeatures()}


def serve_package_index(request):
    wheels = Path(os.environ["HIMEC_TEST_WHEELS"])
    if request.path.endswith(".whl"):
        return create_file_responder(wheels)(request)
    links = "".join(f'<a href="/{path.name}">{path.name}</a>' for path in wheels.iterdir())
    return 200, {"Content-Type": "text/html"}, links.encode()


def test_qgis_process_matches_cli_captions_and_writes_pdf(
    run_program, profile, pair, command_output, tmp_path
):
    install_plugin(build_zip(tmp_path), profile)
    run_program("qgis_process", "plugins", "enable", "himec_qgis")
    command = [
        "qgis_process",
        "run",
        "himec:describechanges",
        "--",
        f"BEFORE={pair[0]}",
        f"AFTER={pair[1]}",
    ]
    process = run_program(*command, "OUTPUT=out.gpkg")
    assert process.returncode == 0, process.stderr
    assert read_captions(tmp_path / "out.gpkg") == read_captions(command_output)
    second_process = run_program(*command, "OUTPUT=out.gpkg")
    assert second_process.returncode != 0
    assert "already exists" in second_process.stderr
    assert "Traceback" not in second_process.stderr + second_process.stdout
    write_parcels(tmp_path / "parcels.gpkg")
    inputs = ["RESULT=out.gpkg", "ZONES=parcels.gpkg", "OUTPUT=north"]
    process = run_program("qgis_process", "run", "himec:handover", "--", *inputs)
    assert process.returncode == 0, process.stderr
    assert count_pdf_pages(tmp_path / "north" / "parcels.pdf") == 2


@pytest.mark.single_qgis
def test_qgis_process_describes_and_extends_a_series(run_program, profile, pair, tmp_path):
    install_plugin(build_zip(tmp_path), profile)
    run_program("qgis_process", "plugins", "enable", "himec_qgis")
    inputs = [f"RASTERS={path}" for path in (pair[1], pair[0], pair[0])]
    inputs += ["DATES=2022,2016,2018", "EXTENT=500130,500250,99880,99990 [EPSG:32631]"]
    process = run_program(
        "qgis_process", "run", "himec:describeseries", "--", *inputs, "OUTPUT=out.gpkg"
    )
    assert process.returncode == 0, process.stderr
    assert read_footprint_years(tmp_path / "out.gpkg") == {(2018, 2022)}
    inputs = ["RESULT=out.gpkg", f"INPUT={pair[1]}", "DATE=2020"]
    process = run_program("qgis_process", "run", "himec:adddate", "--", *inputs)
    assert process.returncode == 0, process.stderr
    assert read_footprint_years(tmp_path / "out.gpkg") == {(2018, 2020)}


def test_desktop_installs_zip_and_writes_report_and_pdf(
    run_program, pair, command_output, tmp_path
):
    script = Path(__file__).with_name("in_desktop.py")
    write_parcels(tmp_path / "shared.gpkg")
    (tmp_path / "permits.csv").write_text(PERMITS, "utf-16")
    # The desktop requires DISPLAY even offscreen, where older releases crash.
    screen = {"DISPLAY": "none"}
    if Qgis.QGIS_VERSION_INT < 34400:
        if not shutil.which("xvfb-run"):
            pytest.skip("this QGIS desktop needs xvfb-run")
        screen = {"wrapper": ["xvfb-run", "-a"], "QT_QPA_PLATFORM": "xcb"}
    inputs = {
        "ZIP": str(build_zip(tmp_path)),
        "PAIR": json.dumps(pair),
        "LARGE_PAIR": json.dumps([create_large_raster(path, tmp_path) for path in pair]),
        "HIMEC_PYTHON": "",
        "TMPDIR": str(tmp_path),
    }
    with serve_http(serve_package_index) as host:
        variables = inputs | screen | build_index_variables(f"http://{host}")
        process = run_program("qgis", "--nologo", "--noversioncheck", "--code", script, **variables)
    assert (tmp_path / "observed.json").exists(), process.stderr
    styled = [[12, "categorizedSymbol", True], [14, "categorizedSymbol", False]]
    assert json.loads((tmp_path / "observed.json").read_text()) == {
        "raster menu": ["Describe changes", "Read a caption"],
        "on a toolbar": True,
        "first tab": "Runtime",
        "report": "changes_1_report_1.html",
        "parcel style": "categorizedSymbol",
        "pdf": "changes_1_parcels_1/parcels.pdf",
        "errors": [],
        "loaded by the toolbox": styled * 2,
        "loaded by the batch": sorted(styled * 2),
        "left after unloading": [],
    }
    assert read_captions(tmp_path / "forwards.gpkg") == read_captions(command_output)
    assert "removed" in read_captions(tmp_path / "backwards.gpkg")[1]
    assert "1 accepted, 0 corrected" in (tmp_path / "changes_1_report_1.html").read_text(
        encoding="utf-8"
    )
    pages = read_pdf_text(tmp_path / "changes_1_parcels_1" / "parcels.pdf")
    assert "Permitted: Permit B-1 of 2018-03-25." in pages
    assert "Unpermitted: No permit." in pages
    wait_until(lambda: subprocess.run(["pgrep", "-f", str(tmp_path)]).returncode)
    assert 0 < len(read_captions(tmp_path / "changes_3.gpkg")) < 4800
    assert not [
        *tmp_path.glob(".*.himec"),
        *(path for path in tmp_path.glob("himec_*") if path.is_dir()),
    ]
