import base64
import os
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from osgeo import gdal
from qgis.core import (
    QgsFeedback,
    QgsNetworkAccessManager,
    QgsProcessingException,
    QgsRasterLayer,
    QgsSettings,
)
from qgis.PyQt.QtWidgets import QApplication

from himec_qgis.gui.runtime_page import RuntimePage
from himec_qgis.processing.runtime_setup import REMOVE, REPAIR
from himec_qgis.runtime import environment, installer, interpreter, network, platforms, venv_setup
from tests.plugin.helpers import build_index_variables, has_child_process, read_captions, wait_until
from tests.support.servers import create_file_responder, serve_http

WHEELS = os.environ["HIMEC_TEST_WHEELS"]
RUNTIME_PYTHON = os.environ["HIMEC_PYTHON"]
PROXY_AUTHORIZATION = f"Basic {base64.b64encode(b'ann:se cret@').decode()}"


@pytest.fixture
def run_setup(processing, monkeypatch):
    monkeypatch.delenv("HIMEC_PYTHON")
    yield lambda **parameters: processing.run("himec:setupruntime", parameters)["PYTHON"]
    installer.remove_runtime()


@contextmanager
def serve_proxy(respond):
    """Configure a server as QGIS's proxy. Yield its address and the logins that it receives."""
    logins = []

    def handle_request(request):
        logins.append(request.headers["Proxy-Authorization"])
        return respond(request)

    with serve_http(handle_request) as address:
        host, port = address.split(":")
        values = {
            "Enabled": True,
            "Type": "HttpProxy",
            "Host": host,
            "Port": port,
            "User": "ann",
            "Password": "se cret@",
        }
        for name, value in values.items():
            QgsSettings().setValue(f"proxy/proxy{name}", value)
        QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
        try:
            yield address, logins
        finally:
            QgsSettings().remove("proxy")
            QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
            for name in network.get_gdal_proxy_variables():
                gdal.SetConfigOption(name, None)


def refuse_request(request):
    return 403, {}, b""


@pytest.fixture
def proxy():
    with serve_proxy(refuse_request) as address_and_logins:
        yield address_and_logins


@pytest.mark.single_qgis
def test_offline_install_survives_failed_repair_until_removed(run_setup, monkeypatch, tmp_path):
    capture_output = installer.Installer.capture_output
    # As on a Debian without python3-venv.
    monkeypatch.setattr(
        installer.Installer,
        "capture_output",
        lambda self, command: None if "ensurepip" in command else capture_output(self, command),
    )
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "elsewhere"))
    (environment.get_runtime_directory() / "env_of_a_killed_install").mkdir(parents=True)
    python = run_setup(WHEELS=WHEELS)
    assert interpreter.find_python() == python == run_setup(WHEELS=WHEELS)
    assert len(list(environment.get_runtime_directory().glob("env*"))) == 1
    assert list(tmp_path.iterdir()) == []

    (tmp_path / "pip-0-py3-none-any.whl").write_text("Damaged.")
    with pytest.raises(QgsProcessingException, match="cannot be installed"):
        run_setup(ACTION=REPAIR, WHEELS=str(tmp_path))
    assert interpreter.find_python() == python

    runtime = environment.read_installed_runtime()
    for changed, cause in (
        (replace(runtime, requirements=runtime.requirements[1:]), "needs other packages"),
        (replace(runtime, base_python="/gone/python"), "needs a repair"),
    ):
        changed.save()
        with pytest.raises(QgsProcessingException, match=cause):
            interpreter.find_python()
    run_setup(ACTION=REMOVE)
    assert not environment.get_runtime_directory().exists()


def test_installer_uses_proxy_without_logging_password(run_setup, proxy, monkeypatch):
    for name, value in build_index_variables(f"https://{proxy[0]}").items():
        monkeypatch.setenv(name, value)
    page = RuntimePage()
    page.install_button.click()
    wait_until(page.install_button.isEnabled)
    assert "proxy settings" in page.status.text()
    assert set(proxy[1]) == {PROXY_AUTHORIZATION}
    assert "cret" not in page.log.toPlainText()


def test_child_reads_remote_raster_through_qgis_proxy(
    processing, pair, command_output, monkeypatch, tmp_path
):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    respond = create_file_responder(Path(pair[0]).parent)
    with serve_http(refuse_request) as origin, serve_proxy(respond) as (_, logins):
        before, after = (
            QgsRasterLayer(f"/vsicurl/http://{origin}/{Path(path).name}") for path in pair
        )
        parameters = {"BEFORE": before, "AFTER": after, "OUTPUT": str(tmp_path / "out.gpkg")}
        output = processing.run("himec:describechanges", parameters)["OUTPUT"]
    assert read_captions(output) == read_captions(command_output)
    assert set(logins) == {PROXY_AUTHORIZATION}


def test_gpu_install_rejects_unsupported_gpu_before_downloading(
    run_setup, proxy, monkeypatch, tmp_path
):
    for name, value in build_index_variables(f"https://{proxy[0]}").items():
        monkeypatch.setenv(name, value)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '3.5, 470.256.02'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(QgsProcessingException, match=r"compute capability 3\.5 and driver 470"):
        run_setup(GPU=True)
    assert proxy[1] == []


@pytest.mark.single_qgis
def test_gpu_install_fails_if_self_test_cannot_use_cuda(run_setup, monkeypatch):
    # The development environment, with every GPU hidden, replaces a 3 GB install.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(installer.Installer, "_create_venv", lambda *arguments: RUNTIME_PYTHON)
    monkeypatch.setattr(venv_setup, "install_packages", lambda *arguments: None)
    monkeypatch.setattr(venv_setup, "get_venv_python", lambda directory: RUNTIME_PYTHON)
    with pytest.raises(QgsProcessingException, match="device cuda"):
        run_setup(GPU=True, WHEELS=WHEELS)
    assert environment.read_installed_runtime() is None


def test_cancelled_install_leaves_no_process_or_environment(run_setup):
    page = RuntimePage()
    page.wheels.setFilePath(WHEELS)
    page.install_button.click()
    wait_until(lambda: page.status.text().startswith("Unpacking"))
    with pytest.raises(QgsProcessingException, match="already being set up"):
        installer.remove_runtime()
    page.cancel_button.click()
    wait_until(page.install_button.isEnabled)
    assert page.status.text() == "Cancelled."
    assert not has_child_process()
    assert not list(environment.get_runtime_directory().glob("env*"))


def test_download_pip_rejects_wrong_checksum(monkeypatch, tmp_path):
    name = network.PIP_WHEEL.rpartition("/")[2]
    with serve_http(create_file_responder(WHEELS)) as host:
        monkeypatch.setattr(network, "PIP_WHEEL", f"http://{host}/{name}")
        assert network.download_pip(tmp_path, QgsFeedback()) == tmp_path / name
        monkeypatch.setattr(
            network, "PIP_WHEEL", f"http://{host}/{next(Path(WHEELS).glob('tqdm*')).name}"
        )
        with pytest.raises(QgsProcessingException, match="arrived damaged"):
            network.download_pip(tmp_path, QgsFeedback())


def test_diagnostics_are_copied_with_working_or_broken_runtime(monkeypatch):
    page = RuntimePage()
    for python, expected_text in (
        (os.environ["HIMEC_PYTHON"], "Self-test: passed"),
        (sys.executable, "No module"),
    ):
        monkeypatch.setenv("HIMEC_PYTHON", python)
        page.diagnostics_button.click()
        wait_until(page.diagnostics_button.isEnabled)
        assert "in QGIS 3." in QApplication.clipboard().text()
        assert expected_text in QApplication.clipboard().text()


def test_gpu_checkbox_is_shown_only_with_nvidia_smi(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert RuntimePage().gpu.isHidden()
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    page = RuntimePage()
    page.gpu.setChecked(True)
    assert not page.gpu.isHidden()
    assert "3000 MB" in page.install_button.text()
    assert "torch>=2.13" in environment.read_requirements(gpu=True)


def test_list_base_pythons_uses_qgis_prefix_on_windows():
    installation = (
        "win32",
        r"C:\Program Files\QGIS 3.44\apps\Python312",
        r"C:\Program Files\QGIS 3.44\bin\qgis-bin.exe",
    )
    assert list(map(str, platforms.list_base_pythons(*installation))) == [
        rf"{installation[1]}\python.exe"
    ]
    assert (
        str(venv_setup.get_venv_python(PureWindowsPath(r"C:\env"), "win32"))
        == r"C:\env\Scripts\python.exe"
    )
    assert PureWindowsPath(r"cpython-3.12.9-windows-x86_64-none\python.exe").match(
        platforms.get_standalone_glob("win32")
    )


def test_list_base_pythons_excludes_signed_python_on_macos():
    installation = (
        "darwin",
        "/Applications/QGIS.app/Contents/Frameworks",
        "/Applications/QGIS.app/Contents/MacOS/QGIS",
    )
    assert platforms.list_qgis_pythons(*installation)[0] == PurePosixPath(
        "/Applications/QGIS.app/Contents/MacOS/python"
    )
    assert {path.parts[1:3] for path in platforms.list_base_pythons(*installation)} == {
        ("opt", "homebrew"),
        ("usr", "local"),
    }
