"""The interface through which the PyTorch engine and the ONNX export use any network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import nn

from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.model_directory import MEMORY_GRAPH, STEP_GRAPH


@dataclass(frozen=True)
class Graph:
    """A module with the names of its positional arguments and of its results.

    The names are stored in the ONNX files, so predictors use the same ones with both engines.
    """

    module: nn.Module
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


class BaseNetwork(nn.Module, ABC):
    """The modules whose weights a model directory stores.

    Submodule and parameter names in this package are the keys of stored weight files.

    Args:
        classes: The classes that size the network's outputs.
        attribute_count: The length of the decoder's conditioning vector, or 0 if it has none.
    """

    def __init__(self, classes: ClassSchema, attribute_count: int) -> None:
        super().__init__()
        self.classes = classes
        self.attribute_count = attribute_count

    @abstractmethod
    def get_graphs(self) -> dict[str, Graph]:
        """Return the graphs that an engine runs, by their file name in a model directory."""

    def _assemble_graphs(
        self, vision: dict[str, Graph], language: nn.Module, decoder: nn.Module
    ) -> dict[str, Graph]:
        """Return the `vision` graphs with the memory and step graphs of a caption decoder."""
        memory_inputs = ("features", "facts") if self.attribute_count else ("features",)
        return vision | {
            MEMORY_GRAPH: Graph(language, memory_inputs, ("memory",)),
            STEP_GRAPH: Graph(decoder, ("words", "memory", "past"), ("logits", "present")),
        }
