"""The installer's decisions for each operating system, GPU and certificate setting."""

import pytest
from qgis.core import QgsProcessingException

from himec_qgis.runtime import cuda, platforms, preflight
from himec_qgis.runtime.child_variables import build_uv_variables
from himec_qgis.runtime.interpreter import child_environment
from himec_qgis.runtime.platforms import Mac
from himec_qgis.runtime.venv_setup import PythonInfo


@pytest.mark.parametrize(("version", "actual"), [((14, 29), "14.29"), (None, "none")])
def test_check_msvc_runtime_names_redistributable_if_outdated(version, actual):
    with pytest.raises(QgsProcessingException, match=rf"has {actual}\. .*vc_redist\.x64\.exe"):
        preflight.check_msvc_runtime(version)


@pytest.mark.parametrize(
    ("release", "kernel", "expected"),
    [
        ("21.6.0", "RELEASE_X86_64", Mac(12, False)),
        ("23.5.0", "RELEASE_ARM64_T8103", Mac(14, True)),
        ("25.0.0", "RELEASE_ARM64_T6041", Mac(26, True)),
    ],
)
def test_parse_darwin_kernel_returns_macos_version_and_processor(release, kernel, expected):
    version = f"Darwin Kernel Version {release}: root:xnu/{kernel}"
    assert platforms.parse_darwin_kernel(release, version) == expected


@pytest.mark.parametrize(
    ("mac", "needs_torch", "message"),
    [
        (Mac(12, True), False, "ONNX Runtime needs macOS 13 .* has macOS 12"),
        (Mac(13, True), True, "PyTorch .* has Apple silicon and macOS 13"),
        (Mac(15, False), True, "PyTorch .* has an Intel processor"),
    ],
)
def test_check_mac_rejects_system_without_wheels(mac, needs_torch, message):
    with pytest.raises(QgsProcessingException, match=message):
        preflight.check_mac(mac, needs_torch=needs_torch)


@pytest.mark.parametrize(
    ("version", "machine", "mac", "needs_torch", "expected"),
    [
        ("3.9", "AMD64", None, False, False),
        ("3.14", "x86_64", None, True, True),
        ("3.15", "x86_64", None, False, False),
        ("3.13", "x86_64", Mac(15, False), False, True),
        ("3.14", "x86_64", Mac(15, False), False, False),
        ("3.14", "arm64", Mac(13, True), False, False),
        ("3.14", "arm64", Mac(14, True), True, True),
        ("3.13", "x86_64", Mac(14, True), True, False),
    ],
)
def test_has_wheels_follows_published_wheels(version, machine, mac, needs_torch, expected):
    python = PythonInfo(version, machine)
    assert platforms.has_wheels(python, mac, needs_torch=needs_torch) == expected


def test_get_standalone_request_is_arm64_on_apple_silicon():
    assert platforms.get_standalone_request(Mac(14, True)) == "cpython-3.12-macos-aarch64-none"


@pytest.mark.parametrize(
    ("query_output", "expected"),
    [
        (["7.5, 580.65.06"], "cu130"),
        (["12.0, 581.80"], "cu130"),
        (["6.1, 581.80"], "cu126"),
        (["7.0, 580.65.06"], "cu126"),
        (["8.9, 552.22"], "cu126"),
        (["6.1, 581.80", "12.0, 581.80"], "cu130"),
    ],
)
def test_require_cuda_build_matches_capability_and_driver(query_output, expected):
    assert preflight.require_cuda_build(cuda.parse_gpu(query_output)) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("12.0, 572.16", "capability 12.0 and driver 572"),
        ("8.6, 516.94", "capability 8.6 and driver 516"),
        ("[N/A], 581.80", "reports no GPU"),
    ],
)
def test_require_cuda_build_rejects_unsupported_gpu(row, message):
    with pytest.raises(QgsProcessingException, match=message):
        preflight.require_cuda_build(cuda.parse_gpu([row]))


@pytest.mark.parametrize(
    ("platform", "build", "uses_torch_index", "requirement"),
    [
        ("win32", "cu130", True, "torch==2.13.0+cu130"),
        ("win32", "cpu", False, "torch==2.13.0"),
        ("linux", "cu126", True, "torch==2.13.0+cu126"),
        ("linux", "cu130", False, "torch==2.13.0"),
        ("linux", "cpu", True, "torch==2.13.0"),
        ("darwin", "cpu", False, "torch==2.13.0"),
    ],
)
def test_get_torch_pip_arguments_pins_build(platform, build, uses_torch_index, requirement):
    index_options = ["--extra-index-url", f"https://download.pytorch.org/whl/{build}"]
    expected = [*index_options * uses_torch_index, requirement]
    assert cuda.get_torch_pip_arguments(platform, build) == expected


def test_build_uv_variables_replaces_osgeo4w_certificates_with_system_store():
    inherited = {
        "OSGEO4W_ROOT": r"C:\PROGRA~1\QGIS34~1",
        "SSL_CERT_FILE": r"C:\PROGRA~1\QGIS34~1\bin\curl-ca-bundle.crt",
        "SSL_CERT_DIR": r"C:\PROGRA~1\QGIS34~1\apps\openssl\certs",
    }
    expected = {"OSGEO4W_ROOT": inherited["OSGEO4W_ROOT"], "UV_SYSTEM_CERTS": "1"}
    assert build_uv_variables(inherited) == expected


def test_build_uv_variables_keeps_user_certificates():
    inherited = {"OSGEO4W_ROOT": r"C:\OSGeo4W", "SSL_CERT_FILE": r"C:\certs\company.pem"}
    assert build_uv_variables(inherited)["SSL_CERT_FILE"] == r"C:\certs\company.pem"


def test_child_environment_disables_telemetry():
    assert child_environment({"ORT_DISABLE_TELEMETRY": "0"})["ORT_DISABLE_TELEMETRY"] == "1"
