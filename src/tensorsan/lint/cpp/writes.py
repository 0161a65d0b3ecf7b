"""temporary-output, write-to-copy and discarded-result in C++."""

from __future__ import annotations

import re

from tensorsan.lint import vocabulary as names
from tensorsan.lint.cpp import tensors
from tensorsan.lint.cpp.syntax import (
    Unit,
    Variable,
    arguments,
    callee,
    declared_name,
    first_operand,
    inner_pointer,
    is_assigned,
    is_torch_call,
    method_on,
    operands,
    receiver,
    root_name,
)
from tensorsan.lint.cpp.tree import Node, text
from tensorsan.lint.memo import remembered
from tensorsan.lint.rules import Rule

_PURE = names.VIEWS | names.RESHAPES | names.ARITHMETIC | {"contiguous", "to", "toType", "cuda", "clone"}
_FILLS_FIRST = re.compile(
    r"""(std::|::)?mem(cpy|move|set) | (cuda|hip)Mem(cpy|set)(2D)?(Async)? | (std|thrust)::fill(_n)?
    | atomic(Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)(_block|_system)? | (\w+::)*(gpu|fast)AtomicAdd(NoReturn)?""",
    re.VERBOSE,
)
_BLANKS = names.words("empty empty_like empty_strided new_empty zeros zeros_like new_zeros")
_LEAVE_ALONE = names.NUMBERS | names.words("contiguous to cpu cuda size sizes stride options scalar_type device")
_POINTS_TO_CONST = re.compile(r"const\b[^<]*\*|[^*<]*\bconst\b[^*<]*\*")


def check_call(unit: Unit, call: Node) -> None:
    for position, argument in enumerate(arguments(call)):
        _check_output(unit, call, position, argument)
    parent = call.parent
    if parent and parent.type == "expression_statement":
        _check_statement(unit, call)
    elif parent and is_assigned(parent) and tensors.takes_address(call):  # As in `x.cpu().data_ptr<T>()[0] = 1`.
        _check_write(unit, parent, receiver(call))


def _check_output(unit: Unit, call: Node, position: int, pointer: Node) -> None:
    while inner := inner_pointer(pointer):
        pointer = inner
    tensor = receiver(pointer) if tensors.takes_address(pointer) else None
    made = tensors.temporary(unit, tensor) if tensor else None
    if not made or not made.is_copy or inner_pointer(call) or callee(call) == "from_blob":
        return
    if why := _output_evidence(unit, call, position, pointer, made.node):
        unit.report(
            Rule.TEMPORARY_OUTPUT,
            pointer,
            f"`{callee(call)}` writes to `{unit.quote(made.node)}`, which "
            f"{'is' if made.certain else 'can be'} a temporary copy, so the results are lost",
            why,
            "keep the copy in a variable and `copy_` it back after the call, or insist on a contiguous tensor",
        )


def _output_evidence(unit: Unit, call: Node, position: int, pointer: Node, copy: Node) -> str | None:
    name = callee(call)
    if callee(pointer) == "const_data_ptr" or re.search(r"<\s*const\b", text(pointer)):
        return None
    if _fills_first(call):
        return "this is the destination" if position == 0 else None
    if callee(copy) == "clone":
        return None  # Cloning is how one lets a kernel scribble on its input.
    verdicts, is_only_writable = _declared_use(unit, name, position, _count(unit, call))
    if False in verdicts:
        return None
    if True in verdicts:
        return f"`{name}` writes through this parameter"
    if is_only_writable:
        return f"this is the only pointer that `{name}` can write through"
    if callee(pointer) == "mutable_data_ptr":
        return "`mutable_data_ptr` asks for memory to write to"
    source = receiver(copy)
    made = unit.value_at(source) if source else None
    variable = unit.variable(source)
    if made and variable and callee(made) in _BLANKS and _is_only_returned(unit, variable):
        return "the tensor is made blank and returned, and nothing else writes to it"
    return None


def _fills_first(call: Node) -> bool:
    return not receiver(call) and bool(_FILLS_FIRST.fullmatch(text(call.child_by_field_name("function"))))


@remembered
def _count(_: Unit, call: Node) -> int:
    return len(arguments(call))


@remembered
def _is_only_returned(unit: Unit, variable: Variable) -> bool:
    """Whether it is returned, and otherwise used only to make copies and to ask for numbers."""
    is_returned = False
    for use in unit.uses(variable):
        holder = use.parent.parent if use.parent and use.parent.type == "initializer_list" else use.parent
        if holder and holder.type == "return_statement":
            is_returned = True
        elif not (call := method_on(use)) or callee(call) not in _LEAVE_ALONE:
            return False
    return is_returned


@remembered
def _signatures(unit: Unit, name: str) -> list[tuple[list[Node], Node | None]]:
    """The parameters of each declaration of a function, and the only one of its pointers that is not to const."""
    found = []
    for declarator in unit.functions.get(name, ()):
        parameters = operands(declarator.child_by_field_name("parameters"))
        pointers = [parameter for parameter in parameters if "*" in text(parameter)]
        writable = [parameter for parameter in pointers if not _POINTS_TO_CONST.match(text(parameter))]
        found.append((parameters, writable[0] if len(pointers) > 1 and len(writable) == 1 else None))
    return found


@remembered
def _declared_use(unit: Unit, name: str, position: int, count: int) -> tuple[set[bool | None], bool]:
    fitting = [(parameters[position], only) for parameters, only in _signatures(unit, name) if len(parameters) >= count]
    return {_is_written(unit, parameter) for parameter, _ in fitting}, any(own is only for own, only in fitting)


def _is_written(unit: Unit, parameter: Node) -> bool | None:
    """Whether a function writes through a parameter, or None where its body does not tell."""
    if _POINTS_TO_CONST.match(text(parameter)):
        return False
    variable = unit.variable(declared_name(parameter.child_by_field_name("declarator")))
    if variable is None:
        return None
    pending, passed_on = list(unit.uses(variable)), False
    followed = {variable}
    for use in pending:
        # In `*p++ = v` it is the pointer that steps on.
        node, is_element = use.parent if use.parent and use.parent.type == "update_expression" else use, False
        while (parent := node.parent) and (root_name(parent) == root_name(node) or inner_pointer(parent) == node):
            if inner_pointer(parent) != node:
                is_element = not text(parent).startswith("&")
            node = parent
        if parent is None:
            continue
        changed = parent.type == "update_expression" or parent.child_by_field_name("left") == node
        if is_element and changed and parent.type != "binary_expression":
            return True
        if is_element or changed:
            continue
        if parent.type == "argument_list" and parent.parent:
            if _fills_first(parent.parent) and first_operand(parent) == node:
                return True
            passed_on = True
        elif alias := unit.variable(declared_name(parent) if parent.type == "init_declarator" else None):
            pending += unit.uses(alias) if alias not in followed else ()
            followed.add(alias)
    return None if passed_on else False


def _check_statement(unit: Unit, call: Node) -> None:
    name, target = callee(call), receiver(call)
    if is_torch_call(call) and name.endswith("_out"):
        target = next(iter(arguments(call)), None)
    elif name not in names.WRITES:
        if target and name in _PURE and tensors.is_tensor(unit, call) and not _expects_error(unit, call):
            message = f"the result of `{unit.quote(call)}` is thrown away, and the tensor stays as it was"
            unit.report(Rule.DISCARDED_RESULT, call, message, "this does not work in place", "assign the result")
        return
    _check_write(unit, call, target)


def _check_write(unit: Unit, call: Node, target: Node | None) -> None:
    made = tensors.temporary(unit, target) if target else None
    if made and made.is_copy and not _expects_error(unit, call):
        unit.report(
            Rule.WRITE_TO_COPY,
            call,
            f"this writes to `{unit.quote(made.node)}`, which {'is' if made.certain else 'can be'} a temporary copy",
            "the original does not change",
            "write to the tensor itself, with `index_put_` where it is indexed",
        )


@remembered
def _expects_error(unit: Unit, node: Node) -> bool:
    """The macros are GoogleTest's and Catch2's."""
    is_caught = node.type == "try_statement" or re.fullmatch(r"(EXPECT|ASSERT|REQUIRE|CHECK)_\w*THROW\w*", callee(node))
    return bool(is_caught) or (node.parent is not None and _expects_error(unit, node.parent))
