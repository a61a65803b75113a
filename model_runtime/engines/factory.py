"""Chooses the device and its engine, importing only the library that the engine needs."""

import logging
import shutil
from importlib.util import find_spec

from model_runtime.core.errors import InvalidOptionError, MissingDependencyError
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.engines.base import Engine

logger = logging.getLogger(__name__)

GPU_DEVICES = ("cuda", "mps")
GPU_PACKAGES = ("torch", "safetensors", "timm")


def load_engine(model: ModelDirectory, device: str) -> Engine:
    """Load `model` into ONNX Runtime for the CPU, or into PyTorch for a GPU.

    Args:
        model: The model to load.
        device: "cpu", "cuda", "mps", or "auto" for CUDA if it works and otherwise the CPU.

    Raises:
        InvalidOptionError: `device` is none of these.
        MissingDependencyError: `device` is a GPU, and its packages are not installed.
        DeviceUnavailableError: PyTorch cannot run on `device`. There is no fallback to the CPU.
    """
    if device == "auto":
        device = "cuda" if _is_cuda_usable() else "cpu"
    logger.info("Loading the model %s on %s", model.manifest.name, device)
    if device == "cpu":
        from model_runtime.engines.onnx_engine import OnnxEngine

        return OnnxEngine(model)
    if device not in GPU_DEVICES:
        raise InvalidOptionError(f"The device must be auto, cpu, cuda or mps, not '{device}'.")
    if missing_packages := _find_missing_gpu_packages():
        raise MissingDependencyError(
            f"The device {device} needs PyTorch and its companions, and this Python lacks "
            f"{', '.join(missing_packages)}: install the 'gpu' extra, or use cpu."
        )
    from model_runtime.engines.torch_engine import TorchEngine

    return TorchEngine.from_model(model, device)


def _find_missing_gpu_packages() -> list[str]:
    return [package for package in GPU_PACKAGES if not find_spec(package)]


def _is_cuda_usable() -> bool:
    # Importing torch takes seconds, so look for NVIDIA's driver first.
    if not shutil.which("nvidia-smi") or _find_missing_gpu_packages():
        return False
    from model_runtime.engines.torch_engine import is_device_available

    return is_device_available("cuda")
