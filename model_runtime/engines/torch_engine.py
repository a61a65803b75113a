"""Runs a model's weights in PyTorch: on CUDA or MPS, or on the CPU for comparison."""

import logging
import threading
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from model_runtime.core.errors import DeviceMemoryError, DeviceUnavailableError
from model_runtime.core.model_directory import (
    ENCODE_GRAPH,
    MEMORY_GRAPH,
    STEP_GRAPH,
    ModelDirectory,
)
from model_runtime.core.tiles import Floats, Pixels
from model_runtime.core.tokens import START
from model_runtime.engines.cascade import run_cascade
from model_runtime.engines.greedy_search import GreedySearch, SearchRules
from model_runtime.engines.static_runner import BatchFunction, StaticRunner
from model_runtime.engines.vision_outputs import TileVision, VisionRequest
from model_runtime.networks.base import BaseNetwork
from model_runtime.networks.factory import load_network

logger = logging.getLogger(__name__)

# Held by every engine in the process while it uses its device. The MPS backend is not
# thread-safe. On CUDA, the lock guards the static buffers, and is not held while the host waits.
_DEVICE_LOCK = threading.Lock()


def is_device_available(device: str) -> bool:
    """Return whether a kernel runs on `device`, which may be listed but lack a driver."""
    try:
        with _DEVICE_LOCK:
            return bool(torch.ones(1, device=device).add(1).item() == 2)
    except (RuntimeError, AssertionError) as error:
        logger.debug("PyTorch cannot run on %s: %s", device, error)
        return False


def resolve_device(device: str) -> str:
    """Return `device`, or for "auto" CUDA if it is available and otherwise the CPU.

    Raises:
        DeviceUnavailableError: PyTorch cannot run on `device`.
    """
    if device == "auto":
        return "cuda" if is_device_available("cuda") else "cpu"
    if not is_device_available(device):
        raise DeviceUnavailableError(
            f"PyTorch cannot run on the device {device} here; use cpu instead."
        )
    return device


class TorchEngine:
    """An `Engine` whose device arrays are tensors.

    On MPS they are CPU tensors, so that callers never use the device outside the lock.

    Args:
        network: The network. It is moved to `device`, frozen and put in evaluation mode.
        device: A device name for `resolve_device`.
        half: Whether the vision graphs run in float16. By default they do on CUDA.
        static: Whether every graph runs in a `StaticRunner` of `batch_size` rows.
    """

    # Each worker submits its own batch, so the device receives several at once.
    batch_size = 64

    def __init__(
        self, network: BaseNetwork, device: str, *, half: bool | None = None, static: bool = False
    ) -> None:
        self.device = resolve_device(device)
        self._array_device = "cpu" if self.device == "mps" else self.device
        self._use_half = self.device == "cuda" if half is None else half
        self._is_static = static
        with _DEVICE_LOCK:
            self.network = network.to(self.device).eval().requires_grad_(False)
            self.network.to(memory_format=torch.channels_last)
        self._graphs = network.get_graphs()
        self._max_rows: dict[Hashable, int] = {}
        self._runners: dict[Hashable, StaticRunner] = {}
        self._searches: dict[SearchRules, GreedySearch] = {}

    @classmethod
    def from_model(cls, model: ModelDirectory, device: str, *, half: bool | None = None) -> Self:
        """Create an engine from the weights of a stored model. On CUDA it is static."""
        return cls(load_network(model), device, half=half, static=device == "cuda")

    def run_vision(self, pixels: Pixels, request: VisionRequest) -> list[TileVision]:
        """See `Engine.run_vision`."""
        return run_cascade(self, pixels, request)

    def run_graph(
        self, graph_name: str, inputs: Mapping[str, Tensor | NDArray[Any]]
    ) -> dict[str, Tensor]:
        """See `Engine.run_graph`. A batch that exceeds the device's memory is split.

        Raises:
            DeviceMemoryError: Not even one row fits into the device's memory.
        """
        graph = self._graphs[graph_name]
        arguments = [self.to_device(inputs[name]) for name in graph.input_names]
        # The step graph's cache changes its shape, so only `search_tokens` can run it statically.
        is_static = self._is_static and graph_name != STEP_GRAPH
        outputs = self._run_rows(
            graph_name, partial(self._forward, graph_name), arguments, is_static=is_static
        )
        return dict(zip(graph.output_names, outputs, strict=True))

    def search_tokens(
        self, memory: Tensor | NDArray[Any], penalties: Floats, rules: SearchRules
    ) -> NDArray[np.int64]:
        """See `Engine.search_tokens`."""
        function = partial(self._search, rules)
        arguments = [self.to_device(memory), self.to_device(penalties)]
        (tokens,) = self._run_rows(rules, function, arguments, is_static=self._is_static)
        return self.to_host(tokens)

    def to_device(self, array: Tensor | NDArray[Any]) -> Tensor:
        """See `Engine.to_device`. A tensor is returned unchanged."""
        if isinstance(array, Tensor):
            return array
        if self._array_device == "cpu":
            return torch.from_numpy(np.require(array, requirements="W"))
        dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        # PyTorch keeps a pool of pinned buffers, and reuses one once its copy has finished.
        buffer = torch.empty(array.shape, dtype=dtype, pin_memory=True)
        np.copyto(buffer.numpy(), array)
        return buffer.to(self._array_device, non_blocking=True)

    def to_host(self, array: Tensor) -> NDArray[Any]:
        """See `Engine.to_host`."""
        if not array.is_cuda:
            return array.numpy()
        buffer = torch.empty(array.shape, dtype=array.dtype, pin_memory=True)
        buffer.copy_(array, non_blocking=True)
        # A blocking event lets the thread sleep, where the default would spin on a core.
        copied = torch.cuda.Event(blocking=True)
        copied.record()
        copied.synchronize()
        return buffer.numpy()

    def _run_rows(
        self,
        key: Hashable,
        function: BatchFunction,
        arguments: Sequence[Tensor],
        *,
        is_static: bool,
    ) -> list[Tensor]:
        """Call `function` on as many rows at a time as fit. `key` identifies the function."""
        row_count = len(arguments[0])
        while True:
            max_rows = self._max_rows.get(key, self.batch_size if is_static else row_count)
            try:
                parts = []
                for rows in zip(*(argument.split(max_rows) for argument in arguments), strict=True):
                    with _DEVICE_LOCK:
                        tensors = [tensor.to(self.device) for tensor in rows]
                        run = function
                        if is_static:
                            run = self._get_runner(key, function, tensors, max_rows)
                        parts.append([output.to(self._array_device) for output in run(*tensors)])
                if len(parts) == 1:
                    return parts[0]
                return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]
            except torch.OutOfMemoryError as error:
                if max_rows == 1:
                    raise DeviceMemoryError(
                        f"The device {self.device} has no memory left; free some, or use cpu."
                    ) from error
                logger.info("%s is out of memory at %d rows of %s", self.device, max_rows, key)
                self._max_rows[key] = (max_rows + 1) // 2

    def _get_runner(
        self, key: Hashable, function: BatchFunction, examples: Sequence[Tensor], row_count: int
    ) -> StaticRunner:
        if key not in self._runners or self._runners[key].row_count != row_count:
            self._runners.pop(key, None)
            self._runners[key] = StaticRunner(function, examples, row_count)
        return self._runners[key]

    def _forward(self, graph_name: str, *arguments: Tensor) -> list[Tensor]:
        use_half = self._use_half and graph_name not in (MEMORY_GRAPH, STEP_GRAPH)
        # A captured graph must not refer to the cache of cast weights, which autocast frees.
        with torch.autocast(self.device, torch.float16, use_half, cache_enabled=False):
            outputs = self._graphs[graph_name].module(*arguments)
        if isinstance(outputs, Tensor):
            outputs = (outputs,)
        if graph_name == ENCODE_GRAPH:
            # These are large, and only other half-precision graphs read them.
            return list(outputs)
        return [output.float() if output.is_floating_point() else output for output in outputs]

    def _search(self, rules: SearchRules, memory: Tensor, penalties: Tensor) -> list[Tensor]:
        if rules not in self._searches:
            tables = rules.build_group_tables(penalties.shape[1])
            indices, group_penalties = (torch.from_numpy(table).to(self.device) for table in tables)
            # On CUDA, the synchronisation would cost more than the steps that it saves.
            stop_early = self.device != "cuda" and not self._is_static
            self._searches[rules] = GreedySearch(
                self._graphs[STEP_GRAPH].module,
                rules.max_length,
                indices,
                group_penalties,
                stop_early,
            )
        start_tokens = memory.new_full((len(memory), 1), START, dtype=torch.int64)
        tokens = self._searches[rules].select_tokens(start_tokens, memory, penalties)
        return [torch.cat(tokens, dim=1)]
