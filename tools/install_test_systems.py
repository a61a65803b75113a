"""Installs both QGIS releases and Wine for `make test`.

It needs only the standard library, so it runs while pip installs the development environment.
"""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import wine, with_qgis

# The distributions whose own packages hold the oldest supported release.
OLDEST_QGIS_CODENAMES = ("bookworm", "jammy")


def install_qgis_release(release: str, commands: list[list[str]]) -> with_qgis.Qgis | None:
    """Return QGIS `release`, or None if it is absent and `commands` is empty. Exit if they fail."""
    qgis = with_qgis.find_or_install_qgis(release, commands)
    if not qgis:
        if commands and "QGIS_PYTHON" not in os.environ:
            sys.exit(f"QGIS {release} could not be installed.")
        print(f"QGIS {release} is not available on this system, and is not tested.")
    return qgis


def install_newest_qgis() -> with_qgis.Qgis | None:
    """Return the newest supported QGIS, from conda-forge if it is not installed."""
    return install_qgis_release(with_qgis.NEWEST, with_qgis.build_conda_install_commands())


def install_oldest_qgis() -> with_qgis.Qgis | None:
    """Return the oldest supported QGIS, from the system's packages if they hold it."""
    path = Path("/etc/os-release")
    commands = []
    if path.exists() and any(name in path.read_text() for name in OLDEST_QGIS_CODENAMES):
        commands = with_qgis.build_system_install_commands()
    return install_qgis_release(with_qgis.OLDEST, commands)


def install_qgis_releases() -> list[with_qgis.Qgis]:
    """Return the releases to test, newest first, or any QGIS if neither is available."""
    releases = [qgis for qgis in (install_newest_qgis(), install_oldest_qgis()) if qgis]
    return releases or [with_qgis.require_qgis()]


def main() -> None:
    """Run the conda install beside the apt-get installs, which share a lock and run in turn."""
    with ThreadPoolExecutor() as pool:
        conda_install = pool.submit(install_newest_qgis)
        install_oldest_qgis()
        if wine.can_test_windows():
            wine.install_wine()
        conda_install.result()


if __name__ == "__main__":
    main()
