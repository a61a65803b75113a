"""Stand-ins for the network, which child processes import: a replaying engine, and none at all."""

import hashlib
import pickle
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from model_runtime.core.atomic import replace_file_atomically
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.engines.base import Engine
from model_runtime.pipeline.layout import TileIds
from model_runtime.pipeline.worker import Worker
from model_runtime.predictors.base import Predictor
from model_runtime.predictors.registry import EngineLoader, load_predictor

MAX_HASHED_VALUES_PER_ROW = 256


class ReplayEngine:
    """Stores the result of each of `engine`'s calls in `directory`, and repeats it from there."""

    def __init__(self, engine: Engine, directory: Path) -> None:
        self._engine = engine
        self._directory = directory
        self.to_device = engine.to_device
        self.to_host = engine.to_host

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._engine, name)
        return partial(self._call_method, name) if callable(value) else value

    def _call_method(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        key = pickle.dumps(_sample_arrays([name, arguments, keywords]))
        path = self._directory / hashlib.sha256(key).hexdigest()
        if path.exists():
            with path.open("rb") as file:
                return pickle.load(file)
        result = getattr(self._engine, name)(*arguments, **keywords)
        with replace_file_atomically(path) as staged_path:
            staged_path.write_bytes(pickle.dumps(result, protocol=5))
        return result


def load_replaying_predictor(
    directory: Path, model: ModelDirectory, settings: Settings, load_engine: EngineLoader
) -> Predictor:
    """Load the model's own predictor on a `ReplayEngine` that stores its calls in `directory`."""

    def load_replay_engine(model: ModelDirectory, device: str) -> Engine:
        return cast(Engine, ReplayEngine(load_engine(model, device), directory))

    return load_predictor(model, settings, load_replay_engine)


def read_chunk(worker: Worker, tile_ids: TileIds) -> None:
    """Read and register tiles, and discard them."""
    for _ in worker.read_batches(tile_ids):
        pass


def _sample_arrays(value: Any) -> Any:
    """Replace each array in nested containers with its shape and a sample of each row."""
    if isinstance(value, np.ndarray):
        step = value.size // (MAX_HASHED_VALUES_PER_ROW * max(len(value), 1)) | 1
        return value.shape, value.flat[::step].tobytes()
    if isinstance(value, dict):
        return [(name, _sample_arrays(item)) for name, item in value.items()]
    if isinstance(value, list | tuple):
        return list(map(_sample_arrays, value))
    return value
