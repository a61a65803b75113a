"""Installs the runtime's packages into a private environment, and proves that they work."""

from __future__ import annotations

import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from qgis.core import QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtCore import QLockFile

from himec_qgis.i18n import tr
from himec_qgis.runtime import cuda, environment, msvc, network, platforms, preflight, venv_setup
from himec_qgis.runtime.child import run_job
from himec_qgis.runtime.child_variables import build_uv_variables
from himec_qgis.runtime.interpreter import child_environment
from himec_qgis.runtime.program import Program

# Megabytes to download, without and with GPU support.
DOWNLOAD_MB = {False: 160, True: 3000}
TRAINING_MB = 300
# UV_SYSTEM_CERTS needs 0.11, and each minor release of uv may change its interface.
UV_REQUIREMENT = "uv>=0.11,<0.15"
_WHEEL_SIZE = re.compile(r"\.whl \(([\d.]+) ([kMG])B\)")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


@contextmanager
def exclusive() -> Iterator[Path]:
    """Keep a second QGIS from changing the runtime at the same time."""
    home = environment.home()
    try:
        home.mkdir(parents=True, exist_ok=True)
        lock = QLockFile(f"{home}.lock")
        # However long an install takes, only the end of its process frees the lock.
        lock.setStaleLockTime(0)
        if not lock.tryLock(0):
            raise QgsProcessingException(tr("The runtime is already being set up elsewhere."))
        try:
            yield home
        finally:
            lock.unlock()
    except OSError as error:
        raise QgsProcessingException(
            tr("The runtime cannot be changed: {}").format(error)
        ) from error


def remove() -> None:
    with exclusive() as home:
        (home / environment.RECORD).unlink(missing_ok=True)
        shutil.rmtree(home)


def ensure(
    feedback: QgsProcessingFeedback,
    wheels: str,
    *,
    gpu: bool = False,
    training: bool = False,
    rebuild: bool = False,
) -> environment.Installed:
    """Return a runtime that has these extras, and those that it had before."""
    if wheels and not any(Path(wheels).glob("*.whl")):
        raise QgsProcessingException(tr("The folder {} holds no wheels.").format(wheels))
    if old := environment.installed():
        gpu, training = gpu or old.gpu, training or old.training
        if (
            (gpu, training) == (old.gpu, old.training)
            and old.is_intact
            and old.is_current
            and not rebuild
        ):
            return old
    return Installer(
        feedback, Path(wheels) if wheels else None, gpu=gpu, training=training
    ).install()


class Installer:
    def __init__(
        self,
        feedback: QgsProcessingFeedback,
        wheels: Path | None,
        *,
        gpu: bool,
        training: bool = False,
    ) -> None:
        self._feedback, self._wheels, self._gpu, self._training = feedback, wheels, gpu, training
        self._home = environment.home()
        # Finished downloads wait here for the next attempt.
        self._downloads = self._home / "downloads"
        self._proxy = {} if wheels else network.proxy_variables()
        self._variables = child_environment(os.environ) | self._proxy
        self._megabytes = 0.0
        self._mac, self._needs_torch = platforms.detect_mac(), gpu or training

    def install(self) -> environment.Installed:
        """The earlier runtime stays in use until the new one has passed its self-test."""
        with exclusive():
            self._downloads.mkdir(exist_ok=True)
            try:
                # Not mkdtemp, whose directory gets an owner-only ACL on Windows.
                runtime = self._build(self._home / f"env{uuid.uuid4().hex[:8]}")
                runtime.save()
                shutil.rmtree(self._downloads, ignore_errors=True)
            finally:
                in_use = environment.installed()
                for folder in self._home.glob("env*"):
                    if not in_use or folder.name != in_use.folder:
                        shutil.rmtree(folder, ignore_errors=True)
        return runtime

    def _build(self, venv_directory: Path) -> environment.Installed:
        self._step(0, tr("Preparing Python…"))
        if sys.platform == "win32":
            preflight.check_msvc_runtime(msvc.read_msvcp_version(Path(sys.base_prefix)))
        if self._mac:
            preflight.check_mac(self._mac, needs_torch=self._needs_torch)
        pip_arguments = [*self._get_index_options(), *self._get_torch_arguments()]
        base_python = self._create_venv(venv_directory)
        self._step(5, tr("Fetching the packages…"))
        requirements = environment.requirements(gpu=self._gpu, training=self._training)
        venv_setup.install_packages(
            self, venv_directory, [*pip_arguments, *requirements], self._pip_wheel
        )
        self._step(95, tr("Testing one tile…"))
        self_test = {"task": "doctor", "device": "cuda" if self._gpu else "auto"}
        run_job(str(venv_setup.get_venv_python(venv_directory)), self_test, self._feedback)
        return environment.Installed(
            venv_directory.name, str(base_python), requirements, self._gpu, self._training
        )

    def _get_torch_arguments(self) -> list[str]:
        if self._wheels or not self._needs_torch:
            return []
        build = "cpu"
        if self._gpu:
            output = self.capture_output(cuda.GPU_QUERY) if platforms.has_nvidia_card() else None
            build = preflight.require_cuda_build(cuda.parse_gpu(output or []))
        return cuda.get_torch_pip_arguments(sys.platform, build)

    def _create_venv(self, venv_directory: Path) -> Path:
        """Create the environment on the first base Python that works in it, and return that."""
        for base_python in filter(Path.is_file, self._iter_base_pythons()):
            python = venv_setup.create_venv(self, base_python, venv_directory)
            if python and platforms.has_wheels(python, self._mac, needs_torch=self._needs_torch):
                return base_python
        raise QgsProcessingException(
            tr(
                "No 64-bit Python of 3.11 or later can create the runtime; "
                "install one with HIMEC's packages, and choose it under Runtime."
            )
        )

    def _iter_base_pythons(self) -> Iterator[Path]:
        """Yield the installed candidates, then download a standalone Python and yield it."""
        standalone_directory = self._home / "python"
        pattern = platforms.standalone_pattern(sys.platform)
        installation = (sys.platform, sys.base_prefix, sys.executable)
        yield from map(Path, platforms.base_pythons(*installation))
        yield from standalone_directory.glob(pattern)
        qgis_pythons = map(Path, platforms.qgis_pythons(*installation))
        qgis_python = next(filter(Path.is_file, qgis_pythons), None)
        if qgis_python and not self._wheels:
            self._fetch_python(qgis_python, standalone_directory)
            yield from standalone_directory.glob(pattern)

    def _fetch_python(self, qgis_python: Path, folder: Path) -> None:
        self._step(2, tr("Fetching a Python for HIMEC…"))
        tools = self._downloads / "uv"
        pip = [qgis_python, self._pip_wheel() / "pip", "install", *venv_setup.PIP_OPTIONS]
        pip += [*self._get_index_options(), "--upgrade", "--target", tools, UV_REQUIREMENT]
        # QGIS's Python starts only with QGIS's variables.
        self.run_command(pip, os.environ | self._proxy)
        private = ["--install-dir", folder, "--no-bin", "--no-registry", "--no-cache"]
        uv = [tools / "bin" / "uv", "python", "install", "--reinstall", *private]
        request = platforms.get_standalone_request(self._mac)
        self.run_command([*uv, request], build_uv_variables(self._variables))

    def _pip_wheel(self) -> Path:
        for wheel in (self._wheels or self._downloads).glob("pip-*.whl"):
            return wheel
        if self._wheels:
            raise QgsProcessingException(tr("{} lacks a wheel of pip.").format(self._wheels))
        return network.download_pip(self._downloads, self._feedback)

    def _get_index_options(self) -> list[object]:
        if self._wheels:
            return ["--no-index", "--find-links", self._wheels]
        return ["--cache-dir", self._downloads]

    def capture_output(self, command: Sequence[object]) -> list[str] | None:
        with Program(command, self._variables) as program:
            lines = list(program.lines(self._feedback))
            if program.succeeded():
                return lines
        if lines:
            self._feedback.pushConsoleInfo(f"{command[0]}: {lines[-1]}")
        return None

    def run_command(
        self, command: Sequence[object], variables: Mapping[str, str] | None = None
    ) -> None:
        lines = [tr("it gave no reason")]
        with Program(command, variables or self._variables) as program:
            for line in filter(None, program.lines(self._feedback)):
                lines.append(_LOGIN.sub("", line))
                self._follow(lines[-1])
            if not program.succeeded():
                raise QgsProcessingException(_failure(lines))

    def _follow(self, line: str) -> None:
        self._feedback.pushConsoleInfo(line)
        if size := _WHEEL_SIZE.search(line):
            # pip names a wheel as it begins to fetch it.
            expected = DOWNLOAD_MB[self._gpu] + TRAINING_MB * self._training
            self._feedback.setProgress(5 + 65 * min(self._megabytes / expected, 1))
            self._megabytes += float(size[1]) * {"k": 0.001, "M": 1, "G": 1000}[size[2]]
        elif line.startswith("Installing collected packages"):
            self._step(70, tr("Unpacking the packages…"))

    def _step(self, percent: int, text: str) -> None:
        self._feedback.setProgress(percent)
        self._feedback.setProgressText(text)


def _failure(lines: list[str]) -> str:
    # pip's last line blames the package even where it never reached the index.
    if any("Retrying (" in line for line in lines):
        return tr(
            "The packages cannot be fetched. Check the connection and QGIS's proxy settings, "
            "or install from a folder of wheels."
        )
    return tr("The runtime cannot be installed: {}").format(lines[-1].strip())
