"""temporary-address, dangling-address and dangling-blob: a pointer or a `from_blob` tensor outlives its memory."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensorsan.lint import vocabulary as names
from tensorsan.lint.cpp import tensors
from tensorsan.lint.cpp.syntax import (
    Unit,
    Variable,
    arguments,
    callee,
    contains,
    declared_name,
    enclosing,
    inner_pointer,
    is_assigned,
    is_torch_call,
    method_on,
    operands,
    receiver,
    root_name,
)
from tensorsan.lint.cpp.tensors import MOST_HOPS
from tensorsan.lint.cpp.tree import FUNCTIONS, Node, text
from tensorsan.lint.memo import remembered
from tensorsan.lint.rules import Rule

MOST_STEPS = 200  # Uses that one pointer is followed through.

_BUNDLES = ("make_tuple", "make_pair", "make_optional", "move", "tuple", "pair")
_WRAPPERS = ("initializer_list", "initializer_pair", "compound_literal_expression", "parenthesized_expression")
_ADDS = ("push_back", "emplace_back", "insert", "emplace", "push")
_OWNING_TYPES = re.compile(
    r"""(std::)?(vector|array|valarray|unique_ptr|unique)\s*<.* | (std::)?string | (c10|at)::SmallVector<.*
    | thrust::(host|device)_vector<.* | (Eigen::)?((Row)?Vector|Matrix|Array)([X2-4]{1,2}c?[dfi]|<.*)""",
    re.VERBOSE | re.DOTALL,
)
_SHARING_TYPES = re.compile(r"(std::)?shared(_ptr)?\s*<.*|(cv::)?Mat([1-4][bwsifd]|_<.*)?", re.DOTALL)
_BORROWING_TYPES = re.compile(
    r"""auto | (std|gsl|c10)::(span|string_view)\b.* | (\w+::)?(\w*ArrayRef|(Generic|Packed)*TensorAccessor\d*)\b.*
    | (Eigen::)?(Map|TensorMap|Ref)<.* | thrust::device_ptr<.* | (cv::)?Mat | (std::)?u?intptr_t""",
    re.VERBOSE | re.DOTALL,
)
_OPTIONS = re.compile(r"(::)?(at|torch|c10)::")
_SCALAR_TYPES = re.compile(r"(unsigned )?(float|double|bool|char|int|long|u?int\d+_t|size_t|scalar_t)")
_INSPECTS = re.compile(r".*(printf|CHECK|ASSERT|EXPECT|assert|aligned|LOG).*|print|format|to_string")

# Gives the expression around a node that still points to the same memory, if there is one.
Carrier = Callable[[Node], "Node | None"]


@dataclass(frozen=True)
class Fate:
    """Where a value goes: it is returned, or stored in `target`."""

    verb: str
    node: Node
    target: Node | None = None


def check_call(unit: Unit, call: Node) -> None:
    if callee(call) == "from_blob":
        _check_blob(unit, call)
    elif tensors.takes_address(call) and (tensor := receiver(call)):
        _check_pointer(unit, call, tensor)


def _check_pointer(unit: Unit, call: Node, tensor: Node) -> None:
    if made := tensors.temporary(unit, tensor):
        fate = _fate(unit, call, _around_pointer)
        if fate and not _is_only_inspected(unit, unit.variable(fate.target)):
            what = "is a temporary" if made.certain else "can be a temporary copy"
            unit.report(
                Rule.TEMPORARY_ADDRESS,
                call,
                f"a pointer into `{unit.quote(made.node)}` is {fate.verb}, but that {what}, freed with the statement",
                "the pointer dangles from the next statement on",
                "keep the tensor in a variable for as long as the pointer is in use",
            )
    elif (owner := _local_tensor(unit, tensor)) and (fate := _Trace(unit, owner, _around_pointer).escape(call)):
        unit.report(
            Rule.DANGLING_ADDRESS,
            call,
            f"a pointer into `{text(owner.name)}` is {fate.verb}, and outlives that local tensor",
            "this pointer does not keep the tensor alive",
            "keep the tensor for as long as the pointer, for instance in a `std::vector<at::Tensor>` beside it",
            _story(owner, call, fate),
        )


def _check_blob(unit: Unit, call: Node) -> None:
    given = arguments(call)
    if not given or _has_deleter(unit, given):
        return
    owner = _pointee(unit, given[0], MOST_HOPS)
    if isinstance(owner, Variable):
        fate = _Trace(unit, owner, _around_tensor).escape(call)
    else:
        fate = _fate(unit, call, _around_tensor) if owner else None
    if owner and fate:
        memory = f"the local `{text(owner.name)}`" if isinstance(owner, Variable) else "a temporary"
        unit.report(
            Rule.DANGLING_BLOB,
            call,
            f"a `from_blob` tensor over {memory} is {fate.verb}, and outlives that memory",
            "this neither copies the memory nor owns it",
            "add `.clone()`, or pass a deleter that owns the memory",
            _story(owner, call, fate) if isinstance(owner, Variable) else (),
        )


def _story(owner: Variable, call: Node, fate: Fate) -> list[tuple[str, Node, str]]:
    story = [("made", owner.name, "lives until the end of its block")]
    return story if contains(fate.node, call) else [*story, ("used", fate.node, f"{fate.verb} here")]


def _has_deleter(unit: Unit, given: list[Node]) -> bool:
    return len(given) > 4 or any(_may_be_function(unit, argument) for argument in given[2:])


def _may_be_function(unit: Unit, argument: Node) -> bool:
    """Whatever is not shown to be strides or options."""
    variable = unit.variable(argument)
    if variable and variable.type != "auto":
        return not re.search(r"\b(TensorOptions|ScalarType|Device|IntArrayRef|vector|array|int64_t)\b", variable.type)
    value = unit.value_at(argument) or argument
    if value.type == "initializer_list" or receiver(value):
        return False
    return not _OPTIONS.match(text(value))


def _pointee(unit: Unit, pointer: Node, hops: int) -> Variable | Node | None:
    """The local variable, or the temporary, that owns the memory behind a pointer."""
    while inner := inner_pointer(pointer):
        pointer = inner
    if tensors.takes_address(pointer) and (tensor := receiver(pointer)):
        return tensor if tensors.temporary(unit, tensor) else _local_tensor(unit, tensor)
    if variable := unit.variable(pointer):
        if variable.is_array:
            return None if variable.is_parameter or variable.is_static else variable
        value = unit.value_at(pointer)
        return _pointee(unit, value, hops - 1) if value and hops else None
    holder, is_scalar = None, False
    if callee(pointer) in ("data", "get", "c_str", "ptr"):
        holder = receiver(pointer)
    elif pointer.type == "field_expression" and text(pointer).endswith(".data"):
        holder = pointer.child_by_field_name("argument")  # As in OpenCV's Mat.
    elif pointer.type == "pointer_expression" and text(pointer).startswith("&"):
        holder = pointer.child_by_field_name("argument")
        is_scalar = holder is not None and holder.type == "identifier"
        while holder and (holder.type == "subscript_expression" or callee(holder) in ("front", "at")):
            holder = receiver(holder) or holder.child_by_field_name("argument")
    if holder and holder.type in ("compound_literal_expression", "call_expression"):
        return holder if re.match(r"std::(vector|array|string)\b", text(holder)) else None
    variable = unit.variable(holder)
    return variable if variable and _owns_buffer(unit, variable, is_scalar) else None


@remembered
def _owns_buffer(unit: Unit, variable: Variable, is_scalar: bool) -> bool:
    if variable.is_static or re.search(r"[*&]", variable.marks):
        return False
    if variable.is_array:
        return not variable.is_parameter
    kind = text(variable.value).partition("(")[0].replace("make_", "") if variable.type == "auto" else variable.type
    if _SHARING_TYPES.fullmatch(kind):
        # Others may share these, unless they were made here and go nowhere else.
        is_new_matrix = variable.declarator == variable.name and not variable.is_parameter and "Mat" in kind
        made_here = is_new_matrix or re.match(r"std::make_shared|cv::imread|new ", text(variable.value))
        return bool(made_here) and all(map(_stays_here, unit.uses(variable)))
    if any(_gives_away(use) for use in unit.uses(variable)):
        return False
    return bool(_OWNING_TYPES.fullmatch(kind) or (is_scalar and _SCALAR_TYPES.fullmatch(kind)))


def _stays_here(use: Node) -> bool:
    """Neither a member's access nor a function of OpenCV's gives the memory another owner."""
    if use.parent and use.parent.type == "field_expression":
        return True
    call = _call_with(use)
    return call is not None and (text(call).startswith("cv::") or callee(call) in ("convertTo", "copyTo"))


def _gives_away(use: Node) -> bool:
    call = method_on(use) or _call_with(use)
    return call is not None and callee(call) in ("move", "swap", "release")


def _call_with(argument: Node) -> Node | None:
    return argument.parent.parent if argument.parent and argument.parent.type == "argument_list" else None


def _local_tensor(unit: Unit, tensor: Node) -> Variable | None:
    """The variable, if it is the only owner of a tensor made in this function."""
    name = tensors.beneath_views(tensor)
    variable, value = unit.variable(name), unit.value_at(name)
    if not variable or not value or variable.is_static or not tensors.temporary(unit, value):
        return None
    if variable.is_parameter and "&" in variable.marks:
        return None
    return variable if all(contains(value, use) for use in _sharing_uses(unit, variable)) else None


@remembered
def _sharing_uses(unit: Unit, variable: Variable) -> list[Node]:
    """The first and the last of those that may give the tensor another owner."""
    found = []
    for use in unit.uses(variable):
        while (view := method_on(use)) and (callee(view) in tensors.VIEWS or callee(view) in ("contiguous", "to")):
            use = view
        call = _call_with(use)
        harmless = call is not None and (is_torch_call(call) or bool(_INSPECTS.fullmatch(callee(call))))
        in_arithmetic = use.parent is not None and use.parent.type in ("binary_expression", "subscript_expression")
        if not (method_on(use) or is_assigned(use) or harmless or in_arithmetic):
            found.append(use)
    return found[:1] + found[-1:]


def _around_either(node: Node) -> Node | None:
    parent = node.parent
    if parent is None:
        return None
    is_short_list = parent.type == "initializer_list" and len(parent.named_children) < 4
    items = [text(item) for item in operands(parent)] if is_short_list else []
    if len(items) == 2 and items[1].startswith(items[0]):
        return None  # `{p, p + n}` is a range that a container copies.
    if parent.type in _WRAPPERS:
        return parent
    if parent.type == "conditional_expression" and parent.child_by_field_name("condition") != node:
        return parent
    call = _call_with(node)
    return call if call and callee(call) in _BUNDLES else None


def _around_pointer(node: Node) -> Node | None:
    outer = _call_with(node) or node.parent
    if outer and outer.type == "subscript_expression" and outer.parent and text(outer.parent).startswith("&"):
        return outer.parent if outer.parent.type == "pointer_expression" else None
    return outer if outer and inner_pointer(outer) == node else _around_either(node)


def _around_tensor(node: Node) -> Node | None:
    if call := method_on(node):
        name = callee(call)
        stays_here = name == "to" and all(_blob_has(node, text(argument)) for argument in arguments(call))
        copies = name == "contiguous" and callee(node) in names.STRIDED_VIEWS
        return call if (name in tensors.VIEWS | names.WRITES | {"contiguous"} or stays_here) and not copies else None
    return _around_either(node)


def _blob_has(blob: Node, wanted: str) -> bool:
    """Whether `.to(wanted)` plainly changes nothing, and so copies nothing."""
    while source := receiver(blob):
        blob = source
    options = [text(argument) for argument in arguments(blob)[2:]]
    constant = re.fullmatch(r"(?:at|torch)::(k\w+)", wanted)
    if callee(blob) != "from_blob" or not constant:
        return False
    if not options:
        return constant[1] in ("kCPU", "kFloat", "kFloat32")
    is_on_cpu = constant[1] == "kCPU" and re.fullmatch(r"(at|torch)::k(?!CUDA)\w+", options[-1])
    return options[-1] == wanted or bool(is_on_cpu)


def _fate(unit: Unit, node: Node, carrier: Carrier) -> Fate | None:
    while outer := carrier(node):
        node = outer
    parent = node.parent
    if parent is None:
        return None
    if parent.type == "return_statement":
        return Fate("returned", parent)
    if parent.type == "assignment_expression" and parent.child_by_field_name("right") == node:
        target = parent.child_by_field_name("left")
        if target and target.type != "identifier" and tensors.is_tensor(unit, tensors.beneath_views(target)):
            return None  # Assigning to a part of a tensor copies the values.
        return Fate("stored", parent, target) if text(parent.child_by_field_name("operator")) == "=" else None
    holder = _call_with(node) or parent
    if holder.type == "init_declarator":
        variable = unit.variable(declared_name(holder))
        if variable and parent.type == "argument_list":  # Any other constructor may copy the data.
            borrows = "*" in variable.marks or _BORROWING_TYPES.fullmatch(variable.type)
            borrows = borrows or tensors.TYPES.fullmatch(variable.type)
            return Fate("stored", holder, variable.name) if borrows else None
        return Fate("stored", holder, declared_name(holder))
    if holder.type == "field_initializer" and len(operands(parent)) == 1:
        return Fate("stored", holder, operands(holder)[0])
    name = callee(holder) if holder is not parent else ""
    if name in _ADDS and (name == "emplace" or len(arguments(holder)) == 1):
        return Fate("stored", holder, receiver(holder))
    return None


def _is_inspection(use: Node) -> bool:
    while (outer := _call_with(use) or use.parent) and inner_pointer(outer) == use:
        use = outer
    if call := _call_with(use):
        return bool(_INSPECTS.fullmatch(callee(call)))
    return use.parent is not None and use.parent.type in ("binary_expression", "unary_expression", "condition_clause")


@remembered
def _is_only_inspected(unit: Unit, variable: Variable | None) -> bool:
    uses = [use for use in unit.uses(variable) if not is_assigned(use)] if variable else []
    return bool(uses) and all(map(_is_inspection, uses))


class _TooFar(Exception):
    pass


class _Trace:
    """Follows one pointer into `owner`, or one tensor over it."""

    def __init__(self, unit: Unit, owner: Variable, carrier: Carrier) -> None:
        self.unit, self.owner, self.carrier = unit, owner, carrier
        self.followed: set[Node] = set()
        self.steps = 0

    def escape(self, node: Node) -> Fate | None:
        """How the value of `node` comes to be used after the end of the owner's block, if it does."""
        try:
            return self._follow(node, MOST_HOPS)
        except _TooFar:
            self.unit.given_up.add(node.start_point[0] + 1)
            return None

    def _follow(self, node: Node, hops: int) -> Fate | None:
        unit, owner = self.unit, self.owner
        fate = _fate(unit, node, self.carrier)
        if fate is None or fate.node in self.followed:
            return None
        self.followed.add(fate.node)
        if fate.target is None:
            function = enclosing(fate.node, FUNCTIONS)
            return fate if function and contains(function, owner.name) else None
        root = root_name(fate.target)
        variable = unit.variable(root)
        is_outside = not variable or variable.is_static or (variable.is_parameter and re.search("[*&]", variable.marks))
        later = []
        for use in self._uses_after(fate, root, owner.block.end_byte if is_outside else len(root.code)):
            if root == fate.target and self._overwrites(use, fate):
                variable, is_outside = variable or owner, is_outside and variable is not None
                break
            later.append(use)
        # A struct or a list may be no more than a way to pass the value to a call.
        passed = any(contains(owner.block, use) and _call_with(_whole(use)) for use in later)
        if is_outside:
            return None if passed else fate  # A member, a global or the caller's.
        afterwards = next((use for use in later if not contains(owner.block, use)), None)
        is_whole = root == fate.target and fate.node.type != "call_expression"
        if afterwards and not is_assigned(afterwards) and variable is not owner and (is_whole or not passed):
            return fate
        return next(filter(None, (self._follow(use, hops - 1) for use in later if hops)), None)

    def _uses_after(self, fate: Fate, name: Node, end: int) -> Iterator[Node]:
        variable = self.unit.variable(name)
        uses = self.unit.uses(variable) if variable else self.unit.mentions[text(name)]
        for at in range(*(bisect.bisect_left(uses, byte, key=_start) for byte in (fate.node.end_byte, end))):
            self.steps += 1
            if self.steps > MOST_STEPS:
                raise _TooFar
            if not _is_inspection(uses[at]):
                yield uses[at]

    def _overwrites(self, use: Node, fate: Fate) -> bool:
        """Whether it gives the variable another value, such as its own clone, on the same path as `fate`."""
        arm = is_assigned(use) and enclosing(fate.node, ["compound_statement"])
        if not arm or not use.parent or not contains(arm, use):
            return False
        named = self.unit.mentions[text(use)]
        first, last = (bisect.bisect_left(named, byte, key=_start) for byte in (use.end_byte, use.parent.end_byte))
        onward = (_fate(self.unit, read, self.carrier) for read in named[first:last])
        return not any(found and found.node is use.parent for found in onward)


def _start(node: Node) -> int:
    return node.start_byte


def _whole(use: Node) -> Node:
    """`&a.b` or `a.data()` for its `a`."""
    while (outer := method_on(use) or use.parent) and (method_on(use) or root_name(outer) == root_name(use)):
        use = outer
    return use
