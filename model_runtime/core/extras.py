"""Checks for the packages that the base install leaves out."""

from importlib.util import find_spec

from model_runtime.core.errors import HimecError

TRAINING = ("torch", "safetensors", "timm", "onnx", "onnxscript", "cv2", "pycocoevalcap")


def require_training(*more: str) -> None:
    if missing := [name for name in (*TRAINING, *more) if not find_spec(name)]:
        raise HimecError(
            f"Training needs {', '.join(missing)} in this Python, which the 'train' extra brings: "
            'pip install ".[train]" in a clone.'
        )
