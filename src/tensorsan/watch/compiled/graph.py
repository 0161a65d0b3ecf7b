"""A graph as Dynamo has captured it, in a form that a back end cannot change, and that can run in eager mode."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg

from tensorsan.watch import _core
from tensorsan.watch.compiled import traces
from tensorsan.watch.compiled.tensors import storage_key
from tensorsan.watch.torch.operator_facts import TORCH_NAMESPACES

_numbers = itertools.count()


@dataclass(frozen=True)
class Value:
    """Stands for the result of a step among a later one's arguments."""

    step: int


@dataclass(eq=False)
class Step:
    index: int
    name: str
    op: str  # As in fx. An attribute or a module is looked up already, and is the `target`.
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    trace: str
    sources: list[int]
    dtype: Any = None  # This and the next are None unless its result is a tensor.
    shape: tuple[Any, ...] | None = None  # A dynamic size is a sympy expression.
    symbol: Any = None  # The expression, if its result is a dynamic size.
    storage: int = 0  # The same for the results that share one.
    users: list[int] = field(default_factory=list)
    source: str = ""  # For an input, how the function reaches it, such as "L['self']._parameters['bias']".

    @property
    def title(self) -> str:
        """Its value's name, as near to the program's own as is known."""
        path = re.sub(r"(?:^[LG]|\._(?:modules|parameters|buffers))\['(\w+)'\]", r".\1", self.source)
        return path.lstrip(".") or self.name

    @property
    def is_call(self) -> bool:
        return self.op.startswith("call_")

    @property
    def places(self) -> tuple[traces.Place, ...]:
        return traces.places(self.trace)

    @functools.cached_property
    def operation(self) -> str:
        """Such as "embedding", whichever way it was called."""
        named = getattr(self.target, "_overloadpacket", self.target)
        return named if isinstance(named, str) else str(getattr(named, "__name__", type(named).__name__))

    @property
    def is_foreign(self) -> bool:
        """Whether it runs code that is not torch's."""
        if self.op != "call_function":
            return self.op == "call_module"
        if qualified := getattr(self.target, "_qualified_op_name", None) or getattr(self.target, "_name", None):
            return "::" in qualified and qualified.partition("::")[0] not in TORCH_NAMESPACES
        home = str(getattr(self.target, "__module__", None) or "torch").partition(".")[0]
        return home not in ("torch", "_operator", "operator", "builtins", "math", "einops")

    @property
    def writes(self) -> bool:
        """Whether it is written as a change in place."""
        is_statement = self.target is operator.setitem or (self.target in _AUGMENTED and self.shape is not None)
        has_underscore = self.operation.endswith("_") and self.target not in (operator.and_, operator.or_)
        return self.is_call and (is_statement or has_underscore or "out" in self.kwargs or "inplace" in self.kwargs)

    def arguments(self, values: dict[int, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = map_aggregate((self.args, self.kwargs), lambda a: values[a.step] if type(a) is Value else a)
        return args, kwargs


_AUGMENTED = (operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.iand, operator.ior)


def _steps_of(module: Any) -> list[Step]:
    numbers = {node: index for index, node in enumerate(module.graph.nodes)}
    steps: list[Step] = []
    for node, index in numbers.items():
        is_looked_up = node.op in ("get_attr", "call_module")
        target = operator.attrgetter(node.target)(module) if is_looked_up else node.target
        args, kwargs = map_arg((node.args, node.kwargs), lambda source: Value(numbers[source]))
        sources = [numbers[source] for source in node.all_input_nodes]
        step = Step(index, node.name, node.op, target, args, kwargs, node.meta.get("stack_trace") or "", sources)
        if isinstance(example := node.meta.get("example_value"), torch.Tensor) and not example.is_nested:
            step.dtype, step.shape = example.dtype, tuple(n if type(n) is int else n.node.expr for n in example.shape)
            step.storage = storage_key(example) if torch._C._has_storage(example) else 0
        elif isinstance(example, torch.SymInt):
            step.symbol = example.node.expr
        if origin := getattr(node.meta.get("grapharg"), "source", None):
            step.source = origin.name() if callable(origin.name) else origin.name  # A method before torch 2.10.
        for source in sources:
            steps[source].users.append(index)
        steps.append(step)
    return steps


def _with_inner(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if step.op == "get_attr" and isinstance(step.target, torch.fx.GraphModule):
            yield from _with_inner(_steps_of(step.target))


class Graph:
    def __init__(self, module: Any) -> None:
        self.steps = _steps_of(module)
        # With those of the graphs inside, such as a branch of `cond` or a custom function's backward.
        self.all_steps = list(_with_inner(self.steps))
        self.inputs = [step for step in self.steps if step.op == "placeholder"]
        self.outputs = [self.steps[value.step] if type(value) is Value else None for value in self.steps[-1].args[0]]
        self.has_foreign_code = any(step.is_foreign for step in self.all_steps)

    @functools.cached_property
    def title(self) -> str:
        """As `unchecked` names it."""
        first = next((step for step in self.steps if step.is_call and step.places), None)
        if not first:
            return "a compiled graph"
        place = traces.own_place(first.trace)
        return f"the graph that starts at {os.path.basename(place.file)}:{place.line}"

    @functools.cached_property
    def steps_by_trace(self) -> dict[str, list[Step]]:
        grouped: dict[str, list[Step]] = {}
        for step in self.steps:
            if step.is_call:
                grouped.setdefault(step.trace, []).append(step)
        return grouped

    def skip(self, what: str, why: str) -> None:
        _core.unchecked(f"{what} in {self.title}", why)

    @functools.cached_property
    def _callers(self) -> list[Callable[..., Any]]:
        """For each step, a function that makes a call from a line of its own, which counts as the step's."""
        file = f"<replayed graph {next(_numbers)}>"
        _core.add_generated_path(file)
        _core.trace_lines(file, {(step.index + 1, 0): traces.site_of(step.trace) for step in self.steps})
        line = "lambda function, args, kwargs: function(*args, **kwargs),\n"
        return list(eval(compile(f"({line * len(self.steps)})", file, "eval")))

    def call_at(self, step: Step, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._callers[step.index](function, args, kwargs)

    def evaluate(self, step: Step, values: dict[int, Any]) -> Any:
        if step.op == "get_attr":
            return step.target
        args, kwargs = step.arguments(values)
        if step.op == "call_method":
            return self._callers[step.index](getattr(args[0], step.target), args[1:], kwargs)
        return self._callers[step.index](step.target, args, kwargs)

    def run(self, inputs: Sequence[Any], before: Callable[[Step, dict[int, Any]], None] | None = None) -> list[Any]:
        """Runs it in eager mode. Each value is dropped at the step that uses it last, as a temporary would be."""
        values = {step.index: value for step, value in zip(self.inputs, inputs, strict=True)}
        named = []
        for step in self.steps[:-1]:
            if step.op == "placeholder":
                continue
            if before:
                before(step, values)
            values[step.index] = self.evaluate(step, values)
            if not step.users and _is_assigned(step):
                named.append(values[step.index])
            for index in (*step.sources, step.index):
                if max(self.steps[index].users, default=index) == step.index:
                    self.call_at(step, operator.delitem, values, index)
        return list(self.steps[-1].arguments(values)[0][0])


def _is_assigned(step: Step) -> bool:
    """Dynamo names a node after its operation, unless the program gives its result to a variable."""
    return not step.name.startswith(step.operation.strip("_"))


class Modes:
    """The settings of the calling thread that decide what a graph computes."""

    def __init__(self) -> None:
        self._has_grad = torch.is_grad_enabled()
        self.autocast = {
            device: torch.get_autocast_dtype(device) for device in _DEVICES if torch.is_autocast_enabled(device)
        }

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self._has_grad))
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            yield


_DEVICES = ("cpu", "cuda")
