"""Runs a function of tensors at one batch size, on CUDA by replaying a captured graph."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

WARMUP_CALL_COUNT = 2

BatchFunction = Callable[..., Sequence[Tensor]]
"""Maps tensors of N rows to tensors of N rows, each row by itself, without waiting for a device."""


class StaticRunner:
    """Pads every batch to `row_count` rows, so that a row's results do not depend on the batch.

    Not thread-safe: all calls share the input and the output buffers.

    Args:
        function: The function to run.
        examples: Arguments that give the device, the data types and the shapes of a row.
        row_count: The fixed batch size.
    """

    def __init__(self, function: BatchFunction, examples: Sequence[Tensor], row_count: int) -> None:
        self.row_count = row_count
        self._function = function
        self._inputs = [example.new_zeros(row_count, *example.shape[1:]) for example in examples]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._outputs: Sequence[Tensor] = ()
        if self._inputs[0].is_cuda:
            self._capture_graph()

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        """Return new tensors with the results for at most `row_count` rows."""
        used_count = len(arguments[0])
        for buffer, argument in zip(self._inputs, arguments, strict=True):
            buffer[:used_count].copy_(argument)
        if self._graph is None:
            self._outputs = self._function(*self._inputs)
        else:
            self._graph.replay()
        return [output[:used_count].clone() for output in self._outputs]

    def _capture_graph(self) -> None:
        # cuDNN and cuBLAS select their kernels and allocate workspaces in the first calls.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_CALL_COUNT):
                self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        try:
            # Other threads go on copying to and from the device during the capture.
            capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
            # The outer context restores this thread's stream, which a failed capture does not.
            with torch.cuda.stream(stream), capture:
                self._outputs = self._function(*self._inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            logger.warning("CUDA graph capture failed, so kernels are launched singly: %s", error)
        else:
            self._graph = graph
