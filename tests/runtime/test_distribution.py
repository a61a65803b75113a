import configparser
import json
import os
import subprocess
import sys
import tomllib
import zipfile

import pytest

from model_runtime.core.extras import TRAINING
from model_runtime.core.version import VERSION
from tools.package import ROOT, build_zip


def test_the_zip_is_built_by_the_standard_library_and_meets_the_repositorys_rules(tmp_path):
    subprocess.run([sys.executable, "-S", "-c", "import tools.package"], cwd=ROOT, check=True)
    path = build_zip(tmp_path)
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        metadata = configparser.ConfigParser()
        metadata.read_string(archive.read("himec_qgis/metadata.txt").decode())
    assert path.stat().st_size < 25_000_000
    assert {name.split("/")[0] for name in names} == {"himec_qgis"}
    needed = (
        "__init__.py",
        "LICENSE",
        "model_runtime/worker/__main__.py",
        metadata["general"]["icon"],
    )
    assert {f"himec_qgis/{name}" for name in needed} <= set(names)
    assert not [name for name in names if "__pycache__" in name]
    assert metadata["general"]["version"] == VERSION
    keys = "name description qgisMinimumVersion author email about tracker repository homepage"
    assert all(metadata["general"][key] for key in keys.split())
    resources = (path.relative_to(ROOT) for path in (ROOT / "resources").rglob("*.*"))
    assert {f"himec_qgis/{path.as_posix()}" for path in resources} <= set(names)


def test_secrets_baseline_covers_every_finding_in_the_zip(tmp_path):
    pytest.importorskip("detect_secrets")
    with zipfile.ZipFile(build_zip(tmp_path)) as archive:
        archive.extractall(tmp_path / "extracted")
    baseline_path = tmp_path / "extracted" / "himec_qgis" / ".secrets.baseline"
    # The plugin repository's command, offline. It rewrites the baseline with what it finds, and
    # only the findings that the baseline already listed keep their `is_secret` label.
    options = ["--all-files", "--no-verify", "--baseline", baseline_path]
    options += ["--exclude-files", r"\.secrets\.baseline"]
    subprocess.run(
        [sys.executable, "-m", "detect_secrets", "scan", *options, "."],
        cwd=tmp_path / "extracted",
        check=True,
    )
    results = json.loads(baseline_path.read_text())["results"]
    findings = [finding for file_findings in results.values() for finding in file_findings]
    assert findings
    assert [finding for finding in findings if finding.get("is_secret") is not False] == []


def test_the_plugin_installs_what_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    cpu, gpu = (
        (ROOT / f"resources/requirements/{name}.txt").read_text().split() for name in ("cpu", "gpu")
    )
    # Only `himec evaluate` needs the scorers, which are a hundred megabytes.
    assert cpu == [each for each in project["dependencies"] if "pycocoevalcap" not in each]
    extras = project["optional-dependencies"]
    assert gpu == extras["gpu"]
    training = (ROOT / "resources/requirements/training.txt").read_text().split()
    assert set(training) <= {*project["dependencies"], *gpu, *extras["train"]}
    distributions = {{"cv2": "opencv-python-headless"}.get(module, module) for module in TRAINING}
    assert {requirement.split(">")[0] for requirement in training} == distributions


def test_an_installed_wheel_runs_outside_the_checkout_with_its_own_model(pair, tmp_path):
    pytest.importorskip("hatchling")
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--quiet", "--target", site, ROOT], check=True)
    assert {each.name for each in site.iterdir() if each.suffix != ".dist-info"} == {
        "bin",
        "model_runtime",
    }
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = (
        "from model_runtime.core.model_directory import get_bundled_model_path; "
        "print(get_bundled_model_path())"
    )
    assert subprocess.check_output([sys.executable, "-c", where], **options).startswith(str(site))
    command = [site / "bin" / "himec", "describe", *pair, "-o", "out.gpkg"]
    assert subprocess.check_output(command, **options).startswith("Described 12 tiles")
    subprocess.run(
        [site / "bin" / "himec", "report", "out.gpkg", "-o", "r.html"], check=True, **options
    )
