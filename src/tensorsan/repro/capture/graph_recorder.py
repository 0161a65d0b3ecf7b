"""Keeps the inputs of each compiled graph's latest call. At the finding, its graph becomes the tape."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from tensorsan.repro.aim import Aim
from tensorsan.repro.capture import torch_names
from tensorsan.repro.capture.memory import Memories
from tensorsan.repro.capture.values import Describer, Handles
from tensorsan.repro.capture.waiter import Waiter
from tensorsan.repro.code import Code, Unknown, transform
from tensorsan.repro.tape import Compilation, Step, Tape, Tensor
from tensorsan.watch import recording
from tensorsan.watch.compiled import calls, graph, settings
from tensorsan.watch.compiled.snapshot import Snapshot
from tensorsan.watch.compiled.tensors import is_plain

VALUE_BYTES = 8 << 20
_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@"},
    **{"and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}
_IN_PLACE = {"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_", "ipow": "pow_", "imod": "remainder_"}
_IN_PLACE |= {"ifloordiv": "floor_divide_", "iand": "bitwise_and_", "ior": "bitwise_or_", "ixor": "bitwise_xor_"}
SYNTAX: dict[Any, str] = {
    **{getattr(operator, name): f"{{:operand}} {sign} {{:operand}}" for name, sign in _SIGNS.items()},
    operator.neg: "(-{:operand})",
    operator.invert: "(~{:operand})",
    operator.getitem: "{:operand}[{:index}]",
    operator.setitem: "{:operand}[{:index}] = {}",
    abs: "abs({})",
}


class GraphRecorder(Waiter):
    def __init__(self, folder: str, log: str, aim: Aim) -> None:
        super().__init__(folder, log, aim)
        self._latest: dict[calls.CompiledGraph, Snapshot] = {}
        self._configs: dict[calls.CompiledGraph, dict[str, str]] = {}

    def before_graph(self, compiled: calls.CompiledGraph, inputs: Sequence[Any]) -> None:
        self.look_for_finding()  # One in backward is about the inputs that are replaced here.
        self._latest.pop(compiled, None)
        if compiled not in self._configs:  # They are this thread's, and another one saves the tape.
            self._configs[compiled] = settings.changed_configs()
        if all(is_plain(each) for each in inputs if isinstance(each, torch.Tensor)):
            self._latest[compiled] = Snapshot(inputs)

    def tape(self) -> Tape:
        tape, fault = Tape(sys.executable, list(sys.path)), self.fault()
        culprit = fault and fault.finding.culprit
        for compiled, snapshot in reversed(self._latest.items()):
            lines = {(place.file, place.line) for step in compiled.graph.all_steps for place in step.places}
            if culprit and (culprit.file, culprit.line) in lines:
                translation = _Translation(compiled.graph, (culprit.file, culprit.line))
                translation.run(snapshot)
                tape.steps = translation.steps
                tape.compilation = Compilation(
                    settings.backend_name(compiled.backend) if settings.is_torchs(compiled.backend) else "",
                    settings.options_of(compiled.backend),
                    self._configs[compiled],
                    translation.autocast,
                )
                break
        return tape


class _Translation:
    """Runs a graph in eager mode, for each step's layouts and values. Sizes stay expressions, and so stay dynamic."""

    def __init__(self, source: graph.Graph, culprit: tuple[str, int]) -> None:
        self.graph, self.culprit = source, culprit
        self.steps: list[Step] = []
        self.autocast: dict[str, str] = {}
        self._memories = Memories(lambda: len(self.steps))
        self._describe = Describer(self._memories, Handles(), VALUE_BYTES, is_native=False)
        self._values: dict[int, Any] = {}
        self._sizes: dict[int, Any] = {}  # The code for each step whose result is a size.

    def run(self, snapshot: Snapshot) -> None:
        with snapshot.modes.restored():
            self._values = dict(zip((step.index for step in self.graph.inputs), snapshot.copies()[0], strict=True))
            for step in self.graph.inputs:
                for dim, size in enumerate(step.shape or ()):
                    given = (
                        each.index for each in self.graph.inputs if each.symbol is not None and each.symbol == size
                    )
                    for index in given:
                        self._sizes.setdefault(index, Code(f"{{}}.size({dim})", (self._argument(step.index),)))
            for step in self.graph.steps[:-1]:
                if step.op != "placeholder" and not self._add(step):
                    break

    def _argument(self, index: int) -> Any:
        if index in self._sizes:
            return self._sizes[index]
        described, step = self._describe(self._values[index]), self.graph.steps[index]
        if isinstance(described, Tensor):
            dynamic = tuple(dim for dim, size in enumerate(step.shape or ()) if type(size) is not int)
            return replace(described, dynamic=dynamic, requires_grad=self._values[index].requires_grad)
        return described

    def _code(self, step: graph.Step) -> Any:
        def resolve(leaf: Any) -> Any:
            return self._argument(leaf.step) if type(leaf) is graph.Value else self._describe(leaf)

        args, kwargs = transform(_plain((step.args, step.kwargs)), resolve)
        if step.op == "call_method":
            return torch_names.Function(step.target).call(args, kwargs)
        if step.op != "call_function":
            return Unknown("a module")
        if step.target is getattr:
            return Code(f"{{:operand}}.{args[1]}", args[:1])
        if step.target in SYNTAX:
            return Code(SYNTAX[step.target], args)
        if step.target is getattr(operator, step.operation, None) and step.operation in _IN_PLACE:
            is_tensor = isinstance(args[0], Tensor)
            sign = _SIGNS.get(step.operation[1:]) or _SIGNS[step.operation[1:] + "_"]
            template = f"{{}}.{_IN_PLACE[step.operation]}({{}})" if is_tensor else f"{{:operand}} {sign} {{:operand}}"
            return Code(template, args)
        if not (hasattr(step.target, "__qualname__") or recording.is_operator(step.target)):
            return Unknown(step.operation)  # Such as an operator that takes a graph.
        return torch_names.describe(step.target).call(args, kwargs)

    def _add(self, step: graph.Step) -> bool:
        """Returns whether the graph can go on."""
        code = self._code(step) if step.is_call else None
        is_culprit = any((place.file, place.line) == self.culprit for place in step.places)
        made = Step(len(self.steps) + 1, None, step.operation, code, self.culprit if is_culprit else None)
        try:
            result = self._values[step.index] = self.graph.evaluate(step, self._values)
        except Exception:  # Eager mode refuses it, as it does a bad index.
            self.steps.append(made)
            return False
        made.unpacks = isinstance(result, (list, tuple))
        results = result if made.unpacks else [result]
        is_picked = step.target is operator.getitem and isinstance(self._values[step.sources[0]], (list, tuple))
        if isinstance(result, (int, torch.Size)) and step.operation != "item":
            self._sizes[step.index] = code
        elif code and not is_picked and (step.writes or any(map(is_plain, results))):
            made.results = tuple(self._memories.tensor(each) if is_plain(each) else None for each in results)
            made.state, made.is_output = "returned", step in self.graph.outputs
            self.autocast |= {device: str(dtype) for device, dtype in graph.Modes().autocast.items()}
            self.steps.append(made)
        return True


def _plain(tree: Any) -> Any:
    """fx has lists and dicts of its own."""
    if isinstance(tree, (list, tuple)):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return {key: _plain(value) for key, value in tree.items()} if isinstance(tree, dict) else tree
