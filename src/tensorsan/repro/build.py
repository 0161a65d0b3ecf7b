"""Makes a program from any choice of a tape's steps. What none of them made is made from its snapshot."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tensorsan.geometry import dense_strides
from tensorsan.repro.buffers import Buffer, Random, with_layout
from tensorsan.repro.code import TORCH, Call, Code, Module, Shared, Unknown, dotted, leaves, transform
from tensorsan.repro.contents import contents
from tensorsan.repro.numbers import LARGEST_OPTION
from tensorsan.repro.program import OUTPUT, Delete, Program, Statement, Variable, used
from tensorsan.repro.tape import Borrowed, Handle, Memory, Step, Tensor

# Owners of memory that a tensor can outlive: how one is made from a size, how a tensor borrows it, and how it goes.
_FROM_BUFFER = "{0}.frombuffer({1}, dtype={2})"
OWNERS = {
    "bytearray": ("bytearray({1})", _FROM_BUFFER, "{}.extend(bytes(1 << 20))"),
    "mapping": ("{0}.mmap(-1, {1})", _FROM_BUFFER, "{}.close()"),
    "read-only": ("{0}.mmap(-1, {1}, prot={0}.PROT_READ)", _FROM_BUFFER, ""),
    "file": ("{0}.NamedTemporaryFile()", "{0}.from_file({1}.name, shared=True, size={3}, dtype={2})", "{}.truncate(0)"),
}
NAMES_BY_DTYPE = {"bool": "mask", "int32": "index", "int64": "index"}
VAGUE_NAMES = ("self", "input", "other", "tensor", "args")


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    rough: bool = False  # Large tensors keep only their extreme values.
    aliased: bool = False  # Views of one storage stay views of one storage.
    inline: bool = False  # Temporaries get no names.
    frees: bool = False  # Tensors are deleted where the program freed them.
    uninitialized: bool = False  # What came from `empty` comes from `empty`.
    guess: bool = False  # Values that were read only after the call give way to others.
    owner: tuple[Memory, str] | None = None  # This memory belongs to that one of OWNERS.
    has_backward: bool = False  # The script runs backward, though no step does.


class MissingStep(Exception):
    """The plan uses a handle, but not the step that made it."""


def build(plan: Plan) -> Program:
    return _Builder(plan).program()


_contents = functools.lru_cache(maxsize=64)(contents)


class _Builder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.statements: list[Statement] = []
        self.bound: dict[object, Variable] = {}
        self.on_memory: dict[Memory, list[tuple[Variable, Tensor]]] = {}
        self.sizes: dict[Variable, int] = {}  # Of each variable's storage, in the original's bytes.
        self.inputs = [tensor for step in plan.steps for tensor in step.inputs]
        self.has_backward = plan.has_backward or any(step.is_backward for step in plan.steps)

    def program(self) -> Program:
        actions: list[tuple[float, Callable[[], None]]] = []
        freed = dict.fromkeys(t.memory for s in self.plan.steps for t in s.inputs + s.outputs if self.plan.frees)
        for step in self.plan.steps:
            for stale in (borrowed for borrowed in leaves(step.code, Borrowed) if borrowed.fate):
                actions.append((stale.taken_at, functools.partial(self._borrow, stale)))
                if stale.fate == "freed":
                    freed[stale.tensor.memory] = None
                else:
                    actions.append((step.at - 0.1, functools.partial(self._move, stale)))
            actions.append((step.at, functools.partial(self._add_step, step)))
        actions += [(m.freed_at, functools.partial(self._free, m)) for m in freed if m.freed_at is not None]
        for _, action in sorted(actions, key=lambda pair: pair[0]):
            action()
        program = tuple(self.statements)
        return _with_temporaries(program) if self.plan.inline else program

    def _add(self, value: Any, hint: str = "") -> Variable:
        variable = Variable(hint)
        self.statements.append(Statement(value, (variable,) if hint else ()))
        return variable

    def _bind(self, tensor: Tensor, variable: Variable) -> Variable:
        self.bound[tensor.key], self.sizes[variable] = variable, tensor.storage_bytes
        self.on_memory.setdefault(tensor.memory, []).append((variable, tensor))
        return variable

    def _add_step(self, step: Step) -> None:
        code = step.code
        if isinstance(code, Call):  # Inputs are named after the parameters that they are given for.
            for name, value in [*zip(code.names, code.args, strict=False), *(code.kwargs if code.names else ())]:
                for tensor in leaves(value, Tensor) if name not in VAGUE_NAMES and name[0] != "_" else ():
                    self._tensor(tensor, name)
        value = code if isinstance(code, (Module, Shared)) else transform(code, self._resolve)
        given = {tensor.key for tensor in step.inputs}
        targets: list[Variable | None] = []
        for result in step.results:
            if isinstance(result, Handle):
                targets.append(self.bound.setdefault(result, Variable("handle" if step.route else "loss")))
            elif result is None or (result.key in given and step.name != "detach"):
                targets.append(None)
            else:
                targets.append(self._bind(result, Variable(OUTPUT if step.is_output else "out")))
        self.statements.append(Statement(value, tuple(targets), step.unpacks, step.route, step.name))

    def _resolve(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return self._tensor(leaf)
        if isinstance(leaf, Borrowed):
            value = self.bound[leaf.key] if leaf.fate else self._escape(leaf)
            return _shifted(value, leaf.shift, leaf.tensor.itemsize) if leaf.shift else value
        if isinstance(leaf, Handle):
            if leaf not in self.bound:
                raise MissingStep
            return self.bound[leaf]
        return None if isinstance(leaf, Unknown) else leaf

    def _escape(self, borrowed: Borrowed) -> Code:
        detach = ".detach()" if self.has_backward and borrowed.tensor.requires_grad else ""
        template = "{}.data_ptr()" if borrowed.how == "address" else f"{{}}{detach}.numpy()"
        return Code(template, (self._tensor(borrowed.tensor),))

    def _borrow(self, stale: Borrowed) -> None:
        if stale.key not in self.bound:
            self.bound[stale.key] = self._add(self._escape(stale), stale.how)

    def _move(self, stale: Borrowed) -> None:
        if variable := self.bound.get(stale.tensor.key):
            resize = Code("{}.untyped_storage().resize_({})", (variable, stale.new_bytes))
            self._add(Code("{}.share_memory_()", (variable,)) if stale.fate == "shared" else resize)

    def _free(self, memory: Memory) -> None:
        if holders := self.on_memory.pop(memory, []):
            self._add(Delete(tuple(variable for variable, _ in holders)))
        for _, tensor in holders:
            self.bound.pop(tensor.key, None)

    def _tensor(self, tensor: Tensor, hint: str = "") -> Variable:
        needed = tensor.end * tensor.itemsize
        if tensor.key not in self.bound:
            made = self._bind(tensor, self._make(tensor, hint or NAMES_BY_DTYPE.get(tensor.dtype, "x")))
            self.sizes[made] = max(needed, tensor.storage_bytes)
            if tensor.dynamic:
                self._add(Code(f"{{}}._dynamo.maybe_mark_dynamic({{}}, {list(tensor.dynamic)})", (TORCH, made)))
        variable = self.bound[tensor.key]
        if 0 not in tensor.sizes and tensor.storage_bytes < needed <= self.sizes[variable]:
            self.sizes[variable] = tensor.storage_bytes
            self._add(Code("{}.untyped_storage().resize_({})", (variable, tensor.storage_bytes)))
        return variable

    def _make(self, tensor: Tensor, hint: str) -> Variable:
        if self.plan.owner and self.plan.owner[0] is tensor.memory:
            return self._from_owner(tensor, hint, self.plan.owner[1])
        if self.plan.aliased and (holders := self.on_memory.get(tensor.memory)):
            return self._add(_view(*holders[0], tensor), hint)
        total = max(tensor.storage_bytes // tensor.itemsize, tensor.end)
        is_shared = self.plan.aliased and any(t.memory is tensor.memory and t.key != tensor.key for t in self.inputs)
        fill, values = _contents(tensor, self.plan.rough, is_shared)
        if self.plan.guess and not tensor.snapshot.exact:
            fill, values = Random() if "float" in tensor.dtype else 0, {}
        if self.plan.uninitialized and tensor.uninitialized:
            fill, values = "empty", {}
        view = None if is_shared else with_layout(tensor.dtype, tensor.sizes, tensor.strides, tensor.offset, total)
        buffer = view or Buffer.dense(tensor.dtype, (total,), rigid=True)
        requires_grad = self.has_backward and tensor.requires_grad
        buffer = replace(buffer, fill=fill, values=values, device=tensor.device, requires_grad=requires_grad)
        if view:
            inside = {flat: value for flat, value in values.items() if flat < buffer.numel}
            return self._add(replace(buffer, values=inside), hint)
        storage = self._add(buffer, "storage")
        flat = replace(tensor, sizes=(total,), strides=(1,), offset=0)
        self._bind(flat, storage)
        return storage if flat.key == tensor.key else self._add(_view(storage, flat, tensor), hint)

    def _from_owner(self, tensor: Tensor, hint: str, kind: str) -> Variable:
        make, borrow, end = OWNERS[kind]
        module = Module("tempfile") if kind == "file" else Module("mmap") if "{0}" in make else None
        owner = self._add(Code(make, (module, tensor.end * tensor.itemsize)), "file" if kind == "file" else "buffer")
        flat = replace(tensor, sizes=(tensor.end,), strides=(1,), offset=0)
        whole = Code(borrow, (TORCH, owner, dotted(TORCH, tensor.dtype), tensor.end))
        variable = self._add(whole if flat.key == tensor.key else _view(whole, flat, tensor), hint)
        if end:
            self._add(Code(end, (owner,)))
        return variable


def _shifted(address: Any, shift: int, itemsize: int) -> Code:
    """A far offset may come from an id, so the passes can change it, by whole elements."""
    sign, (count, rest) = "+" if shift > 0 else "-", divmod(abs(shift), itemsize)
    if rest or count <= LARGEST_OPTION:
        return Code(f"{{}} {sign} {abs(shift)}", (address,))
    return Code(f"{{}} {sign} {{}} * {itemsize}", (address, count))


def _view(source: Any, known: Tensor, wanted: Tensor) -> Code:
    """Its numbers are part of the text, where no pass changes them."""
    is_flat = known.strides == (1,) and not known.offset and wanted.end * wanted.itemsize <= known.end * known.itemsize
    if known.dtype != wanted.dtype:
        source = Code("{}.view({})", (source, dotted(TORCH, wanted.dtype)))
    if is_flat and wanted.sizes and wanted.strides == dense_strides(wanted.sizes, 1):
        shape = "" if len(wanted.sizes) == 1 else f".view({', '.join(map(str, wanted.sizes))})"
        return Code(f"{{}}[{wanted.offset or ''}:{wanted.offset + math.prod(wanted.sizes)}]{shape}", (source,))
    return Code(f"{{}}.as_strided({wanted.sizes}, {wanted.strides}, {wanted.offset})", (source,))


def _with_temporaries(program: Program) -> Program:
    uses = used(program)

    def is_temporary(statement: Statement) -> bool:
        has_one_result = bool(statement.name and statement.targets) and not statement.unpacks
        return has_one_result and statement.targets[0] is not None and uses.count(statement.targets[0]) == 1

    return tuple(replace(statement, inline=is_temporary(statement)) for statement in program)
