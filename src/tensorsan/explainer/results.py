"""What `explain` found out. The field names are those of its JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tensorsan.finding import TensorInfo
from tensorsan.watch.tracing import Operator

Relation = Literal["same", "view", "copy"]


@dataclass
class Observation:
    source: str
    relation: Relation
    base: str | None  # The given tensor that the result is, or is a view of.
    result: str  # Its type in words, such as "float32[2, 3]" or "tuple of 2".
    layout: TensorInfo | None  # Of the result's first tensor.
    bytes_allocated: int
    grad_fn: str | None
    forward_calls: list[Operator]
    requires_grad: bool
    backward_calls: list[Operator] = field(default_factory=list)
    modifies: list[str] = field(default_factory=list)
    # None without CUDA tensors, and where the profiler cannot list kernels.
    kernels: list[str] | None = None
    backward_kernels: list[str] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def forward(self) -> list[str]:
        return [call.name for call in self.forward_calls]

    @property
    def backward(self) -> list[str]:
        return [call.name for call in self.backward_calls]

    @property
    def synchronizations(self) -> list[str]:
        """The operators during which the host waited for a GPU."""
        return [call.name for call in self.forward_calls + self.backward_calls if call.synchronizes]


@dataclass(frozen=True)
class Verdict:
    agree: bool | None  # None if there was nothing to compare.
    detail: str


@dataclass(frozen=True)
class Agreement:
    """A later expression against the first."""

    source: str
    values: Verdict
    gradients: Verdict
