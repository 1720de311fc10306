"""What checkpoints and the exporter need from a network."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pydantic import BaseModel
from torch import Tensor, nn

from underglass.model_file import ModelInfo
from underglass.transfer import Floats
from underglass.vocabulary import Precision

if TYPE_CHECKING:
    from underglass_calibration.panel import PanelProfile


class Network(nn.Module, ABC):
    """A network that is rebuilt from its `config` alone, as `cls(cls.config_type(...))`.

    Any module may declare `lowest_precision`. Each exported node takes it from the innermost
    module that does, and FP16 and INT8 export never go below it. A network's own arithmetic
    is FP32 unless it says otherwise.
    """

    architecture: ClassVar[str]
    config_type: ClassVar[type[BaseModel]]
    output_names: ClassVar[tuple[str, ...]]
    lowest_precision: Precision = "fp32"
    config: BaseModel
    lit_panel: "PanelProfile | None" = None
    """The panel that it was trained for, if its leak was measured. An export subtracts that."""
    panel_kernel: Floats | None = None
    """The kernel behind its replaceable arrays. An export keeps it, for frames of other sizes."""

    @abstractmethod
    def describe(self) -> ModelInfo:
        """The part of a model's description that follows from the network."""

    @abstractmethod
    def example_inputs(self, height: int, width: int) -> dict[str, Tensor]:
        """The model file's inputs by name, each (1, channels, height, width)."""

    def replaceable(self) -> dict[str, Tensor]:
        """Arrays that the model file keeps by name, so that others can take their place.

        Their last two sides may then differ, unless they are 1. `deployed` takes them after its
        inputs.
        """
        return {}

    @abstractmethod
    def deployed(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """What the model file computes, in the order of `output_names`, with no padding."""
