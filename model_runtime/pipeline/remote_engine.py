"""Lets a child process use an engine of the one process that owns the GPU."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

from numpy.typing import NDArray

from model_runtime.core.model_directory import ModelDirectory
from model_runtime.engines.base import Engine
from model_runtime.pipeline.channel import Channel


class RemoteEngine:
    """A proxy of the parent's engine for the model at `model_path`. Its arrays are NumPy arrays.

    Every public method is called in the parent, and every other attribute is copied once.
    """

    def __init__(self, channel: Channel, model_path: Path) -> None:
        self._channel = channel
        self._model_path = model_path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        is_method, value = self._channel.call(partial(_get_attribute, self._model_path, name))
        attribute = partial(self._call_method, name) if is_method else value
        setattr(self, name, attribute)
        return attribute

    def to_device(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array` unchanged."""
        return array

    to_host = to_device

    def _call_method(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self._channel.call(
            partial(_call_method, self._model_path, name, arguments, keywords)
        )


def load_remote_engine(channel: Channel, model: ModelDirectory, device: str) -> Engine:
    """Return a proxy of the engine that the parent has loaded for `model` on `device`."""
    return cast(Engine, RemoteEngine(channel, model.path))


def _get_attribute(model_path: Path, name: str, engines: Mapping[Path, Engine]) -> tuple[bool, Any]:
    value = getattr(engines[model_path], name)
    return (True, None) if callable(value) else (False, value)


def _call_method(
    model_path: Path,
    name: str,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    engines: Mapping[Path, Engine],
) -> Any:
    engine = engines[model_path]
    return _copy_to_host(engine, getattr(engine, name)(*arguments, **keywords))


def _copy_to_host(engine: Engine, value: Any) -> Any:
    """Replace a tensor, or the tensors of a dictionary, with NumPy arrays."""
    if isinstance(value, dict):
        return {name: _copy_to_host(engine, item) for name, item in value.items()}
    return engine.to_host(value) if hasattr(value, "cpu") else value
