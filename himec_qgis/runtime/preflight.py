"""Checks that reject an unsupported system before the installer downloads anything."""

from __future__ import annotations

from qgis.core import QgsProcessingException

from himec_qgis.i18n import tr
from himec_qgis.runtime import cuda, msvc, platforms


def check_msvc_runtime(version: tuple[int, int] | None) -> None:
    """Raise if `version`, that of msvcp140.dll or None without one, is too old."""
    if version is None or version < msvc.MIN_VERSION:
        message = tr(
            "ONNX Runtime needs msvcp140.dll {required} or later, but this system has {actual}. "
            "Install the Microsoft Visual C++ Redistributable from {url}, and try again."
        )
        raise QgsProcessingException(
            message.format(
                required="{}.{}".format(*msvc.MIN_VERSION),
                actual="{}.{}".format(*version) if version else tr("none"),
                url=msvc.REDISTRIBUTABLE_URL,
            )
        )


def check_mac(mac: platforms.Mac, *, needs_torch: bool) -> None:
    """Raise if ONNX Runtime, or PyTorch where it is needed, has no wheel for `mac`."""
    if mac.macos_version < platforms.MIN_MACOS_VERSION:
        message = tr("ONNX Runtime needs macOS {} or later, but this Mac has macOS {}.")
        raise QgsProcessingException(message.format(platforms.MIN_MACOS_VERSION, mac.macos_version))
    if needs_torch and not mac.has_current_wheels:
        message = tr(
            "PyTorch needs Apple silicon and macOS 14 or later, but this Mac has {} and macOS {}. "
            "Export the training data, and fine-tune on another machine."
        )
        processor = "Apple silicon" if mac.is_apple_silicon else tr("an Intel processor")
        raise QgsProcessingException(message.format(processor, mac.macos_version))


def require_cuda_build(gpu: cuda.Gpu | None) -> str:
    """Return the PyTorch build for `gpu`, and raise if there is no GPU or no such build."""
    if gpu and (build := cuda.select_cuda_build(gpu)):
        return build
    if gpu:
        cause = tr("this GPU has compute capability {} and driver {}").format(*gpu)
    else:
        cause = tr("nvidia-smi reports no GPU")
    message = tr(
        "GPU support needs compute capability 5.0 and NVIDIA driver 525 or later (driver 580 from "
        "compute capability 10.0), but {}. Update the driver, or remove the runtime and install "
        "it without GPU support."
    )
    raise QgsProcessingException(message.format(cause))
