"""What a new `himec` process loads."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
from model_runtime.cli import main
status = main()
print(*sys.modules)
sys.exit(status)
"""
UNNEEDED_LIBRARIES = {"distributed", "pandas", "scipy.linalg", "scipy.sparse", "torch"}
UNNEEDED_PACKAGES = ("analysis", "evaluation", "pipeline.register", "pipeline.series", "training")


@pytest.mark.slow
def test_describe_imports_nothing_that_only_other_jobs_need(pair, tmp_path, pytestconfig):
    arguments = ("describe", *pair, "-o", tmp_path / "out.gpkg", "--device", "cpu")
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, *arguments], cwd=pytestconfig.rootpath, text=True
    )
    unneeded = UNNEEDED_LIBRARIES | {f"model_runtime.{name}" for name in UNNEEDED_PACKAGES}
    assert unneeded.intersection(output.split()) == set()
