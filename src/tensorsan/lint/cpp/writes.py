"""temporary-output, write-to-copy and discarded-result in C++."""

from __future__ import annotations

import re

from tree_sitter import Node

from tensorsan.lint import rules
from tensorsan.lint import vocabulary as names
from tensorsan.lint.cpp import tensors
from tensorsan.lint.cpp.syntax import (
    Unit,
    ancestors,
    arguments,
    callee,
    declared_name,
    enclosing,
    inner_pointer,
    is_assigned,
    is_torch_call,
    last_name,
    operands,
    receiver,
    root_name,
    text,
)

_PURE = names.VIEWS | names.RESHAPES | names.ARITHMETIC | {"contiguous", "to", "toType", "cuda", "clone"}
_FILLS_FIRST = re.compile(
    r"mem(cpy|move|set)|(cuda|hip)Mem(cpy|set)(2D)?(Async)?|atomic[A-Z]\w+|\w*[aA]tomicAdd\w*|fill(_n)?"
)
_ONLY_READS = re.compile(r"write|send|save|print|dump|check|compare|cmp|verify|equal|show|log|assign|insert", re.I)
_POINTS_TO_CONST = re.compile(r"const\b[^<]*\*|[^*<]*\bconst\b[^*<]*\*")
# The gradient of an output is an input, and the gradient of an input is an output.
_OUTPUT_NAME = re.compile(r"(?!.*grad|d_?out)(\w+_)?(out|output|result|dst|dest)s?(_\w+|\d*)|grad_?in(put)?")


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
            rules.TEMPORARY_OUTPUT,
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
    if _FILLS_FIRST.fullmatch(name):
        return "this is the destination" if position == 0 else None
    if callee(copy) == "clone":
        return None  # Cloning is how one lets a kernel scribble on its input.
    verdicts, parameter_names, is_only_writable = [], [], False
    for declarator in unit.functions.get(name, ()):
        parameters = operands(declarator.child_by_field_name("parameters"))
        if len(parameters) >= len(arguments(call)):
            verdicts.append(_is_written(unit, parameters[position]))
            pointers = [parameter for parameter in parameters if "*" in text(parameter)]
            writable = [parameter for parameter in pointers if not _POINTS_TO_CONST.match(text(parameter))]
            is_only_writable |= len(pointers) > 1 and writable == [parameters[position]]
            parameter_names.append(text(declared_name(parameters[position].child_by_field_name("declarator"))))
    if False in verdicts:
        return None
    if True in verdicts:
        return f"`{name}` writes through this parameter"
    if is_only_writable:
        return f"this is the only pointer that `{name}` can write through"
    if callee(pointer) == "mutable_data_ptr":
        return "`mutable_data_ptr` asks for memory to write to"
    if _ONLY_READS.search(name):
        return None
    while source := receiver(copy):
        copy = source
    named = [last_name(copy), *parameter_names]
    if "backward" in (name + text(_function_name(call))).lower():
        named = [word for word in named if "grad" in word]  # There the forward's output is an input.
    return next((f"`{word}` is an output by its name" for word in named if _OUTPUT_NAME.fullmatch(word)), None)


def _function_name(node: Node) -> Node | None:
    function = enclosing(node, ["function_definition"])
    return declared_name(function.child_by_field_name("declarator")) if function else None


def _is_written(unit: Unit, parameter: Node) -> bool | None:
    """Whether a function writes through a parameter, or None where its body does not tell."""
    if _POINTS_TO_CONST.match(text(parameter)):
        return False
    variable = unit.variable(declared_name(parameter.child_by_field_name("declarator")))
    if variable is None:
        return None
    pending, passed_on = unit.uses(variable), False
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
            if _FILLS_FIRST.fullmatch(callee(parent.parent)) and operands(parent)[0] == node:
                return True
            passed_on = True
        elif alias := unit.variable(declared_name(parent) if parent.type == "init_declarator" else None):
            pending += [later for later in unit.uses(alias) if later not in pending]
    return None if passed_on else False


def _check_statement(unit: Unit, call: Node) -> None:
    name, target = callee(call), receiver(call)
    if is_torch_call(call) and name.endswith("_out"):
        target = next(iter(arguments(call)), None)
    elif name not in names.WRITES:
        if target and name in _PURE and tensors.is_tensor(unit, call) and not _expects_error(call):
            message = f"the result of `{unit.quote(call)}` is thrown away, and the tensor stays as it was"
            unit.report(rules.DISCARDED_RESULT, call, message, "this does not work in place", "assign the result")
        return
    _check_write(unit, call, target)


def _check_write(unit: Unit, call: Node, target: Node | None) -> None:
    made = tensors.temporary(unit, target) if target else None
    if made and made.is_copy and not _expects_error(call):
        unit.report(
            rules.WRITE_TO_COPY,
            call,
            f"this writes to `{unit.quote(made.node)}`, which {'is' if made.certain else 'can be'} a temporary copy",
            "the original does not change",
            "write to the tensor itself, with `index_put_` where it is indexed",
        )


def _expects_error(call: Node) -> bool:
    return any(node.type == "try_statement" or "THROW" in callee(node) for node in ancestors(call))
