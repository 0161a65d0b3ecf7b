"""write-to-copy and discarded-result: work whose result nothing can ever read."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping

from tensorsan.lint import rules
from tensorsan.lint import vocabulary as names
from tensorsan.lint.python.inference import is_tensor_by_name
from tensorsan.lint.python.module import COLLECTIVES, PURE, Function, dotted, last_name
from tensorsan.lint.python.scope import Scope
from tensorsan.lint.python.values import UNKNOWN, Allocation, Cause, Kind, Value

_COPIES = (Cause.SELECTED, Cause.CONVERTED, Cause.COMPUTED)
# Code that is run for its warnings, its time or its trace, not for its result.
_OBSERVER = re.compile(r"warn|assert|suppress|profil|record_function|time|bench|(?<!inference_)mode$|trac|count", re.I)
_MEASURES = re.compile(
    r"perf_counter|time\.time\(|monotonic|timeit|timer\(|elapsed_time|memory_allocated|synchronize\("
)
_EXERCISES = re.compile(r"bench|warm_?up|profil", re.I)
# Containers, files, images and plots have these too, and work in place.
_COMMON_VERBS = names.words(
    "add sort select subtract log scatter stack normalize pad interpolate flip take tile detach"
)


def check_store(scope: Scope, target: ast.Subscript, base: Value) -> None:
    """`base[...] = value`."""
    key = target.slice
    if isinstance(key, ast.JoinedStr) or (isinstance(key, ast.Constant) and isinstance(key.value, str)):
        return
    if base.strided or (base.kind is Kind.UNKNOWN and (scope.module.uses_torch or _selected(base))):
        check_write(scope, target, target.value, base)


def check_statement(scope: Scope, node: ast.expr, values: Mapping[ast.expr, Value]) -> None:
    """An expression that stands alone. `values` has the value of each of its parts."""
    shown = isinstance(node, ast.FormattedValue)  # The last line of a notebook's cell.
    if isinstance(node, ast.FormattedValue):
        node = node.value
    if isinstance(node, ast.Call) and (written := _written(scope, node, values)):
        value = values.get(written, UNKNOWN)
        if not shown or _selected(value):
            check_write(scope, node, written, value)
    elif not shown and (fix := _unused_result(scope, node, values)) and not _run_for_effect(scope):
        message = f"the result of `{scope.quote(node)}` is thrown away, and the tensor stays as it was"
        scope.report(rules.DISCARDED_RESULT, node, scope.statement, message, "this does not work in place", fix)


def check_write(scope: Scope, node: ast.AST, written: ast.expr, value: Value) -> None:
    copies = [owner for owner in value.owners if owner.cause in _COPIES and not owner.kept]
    if not copies or len(copies) != len(value.owners):
        return
    copy = max(copies, key=lambda owner: (owner.node.lineno, owner.node.col_offset))
    if not all(_unread(scope, owner, written) for owner in copies):
        return
    code = scope.quote(copy.node)
    if copy.cause is Cause.SELECTED:
        why = "which selects elements into a copy"
        fix = "write through one index, as in `x[index] = value` or `x[index] += value`, or assign the copy back"
    elif copy.cause is Cause.CONVERTED:
        why = "which is a copy unless the tensor already has that form"
        fix = "write to the tensor itself, or keep the copy and put it back with `copy_`"
    else:
        why, fix = "which is a new tensor", "assign the result, or use in-place methods all along the chain"
    story = [("made", copy.node, "the copy is made here")] if scope.holders(copy) else []
    message = f"this writes to `{code}`, {why}; nothing reads it afterwards"
    scope.report(rules.WRITE_TO_COPY, node, scope.statement, message, "the original does not change", fix, story)


def _selected(value: Value) -> bool:
    return any(owner.cause is Cause.SELECTED for owner in value.owners)


def _written(scope: Scope, call: ast.Call, values: Mapping[ast.expr, Value]) -> ast.expr | None:
    """The expression that a call changes in place."""
    name, keywords = last_name(call.func), {word.arg: word.value for word in call.keywords}
    qualified = "" if dotted(call.func).partition(".")[0] in scope.variables else scope.module.qualified(call.func)
    if qualified.startswith(("torch.", "numpy.")):
        if "out" in keywords:
            return keywords["out"]
        collective = qualified.startswith("torch.distributed.") and name in COLLECTIVES
        in_place = name in names.WRITES or (name.endswith("_") and qualified.startswith("torch.nn.init."))
        if call.args and collective:
            # Reducing a throwaway tensor is a common barrier.
            causes = {owner.cause for owner in values.get(call.args[0], UNKNOWN).owners}
            return (
                call.args[0]
                if causes <= {Cause.SELECTED} or last_name(getattr(call.args[0], "func", call)) == "contiguous"
                else None
            )
        if call.args and (in_place or getattr(keywords.get("inplace"), "value", None) is True):
            return call.args[0]
    elif isinstance(call.func, ast.Attribute):
        kind = values.get(call.func.value, UNKNOWN).kind
        if name in names.WRITES and (
            kind is Kind.TENSOR or (kind is Kind.UNKNOWN and name not in scope.module.methods)
        ):
            return call.func.value
        if name == "fill" and kind is Kind.ARRAY:
            return call.func.value
    return None


def _unread(scope: Scope, copy: Allocation, written: ast.expr) -> bool:
    """Whether the copy is a temporary, or sits in one variable that from then on is only written."""
    holders = scope.holders(copy)
    if not holders:
        return True
    if len(holders) > 1 or _root(written) != holders[0] or not holders[0].isidentifier():
        return False
    if getattr(scope.node, "name", "").startswith("test"):
        return False  # A test writes to a copy to show that it is one.
    if copy.cause is Cause.COMPUTED or scope.variables[holders[0]].owners != {copy}:
        return False
    if isinstance(scope.node, ast.Module) and (copy.cause is not Cause.SELECTED or scope.module.source.origins):
        return False  # Other files and later cells can read a global.
    if copy.cause is Cause.CONVERTED and last_name(getattr(copy.node, "func", copy.node)) not in {
        "contiguous",
        *names.RESHAPES,
    }:
        return False  # Such a conversion is often known to change nothing.
    module = scope.module
    loops = [node for node in module.ancestors(copy.node) if isinstance(node, ast.For | ast.While)]
    for load in module.loads_in(scope.node, holders[0]) + module.loads_in(scope.node, "locals"):
        around = list(module.ancestors(load))
        if not isinstance(load, ast.Name) or scope.node not in around or copy.node in around:
            continue
        deferred = (
            next(node for node in around if isinstance(node, Function | ast.Lambda | ast.Module)) is not scope.node
        )
        later = load.lineno >= copy.node.lineno or deferred or any(loop in around for loop in loops)
        if later and not any(_writes_to(node, holders[0]) for node in around):
            return False
    return True


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return last_name(node)


def _writes_to(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Assign):
        return all(isinstance(target, ast.Subscript) and _root(target) == name for target in node.targets)
    if isinstance(node, ast.AugAssign):
        return _root(node.target) == name
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return last_name(node.value.func) in names.WRITES and _root(node.value) == name
    return False


def _unused_result(scope: Scope, node: ast.expr, values: Mapping[ast.expr, Value]) -> str | None:
    """The fix, if the expression does nothing but compute a tensor."""
    module = scope.module
    if isinstance(node, ast.BinOp):
        is_tensor = values[node].kind is Kind.TENSOR and not isinstance(node.op, ast.LShift | ast.RShift | ast.BitOr)
        return "assign the result, or use the operator's in-place form, such as `+=`" if is_tensor else None
    if not isinstance(node, ast.Call) or any(word.arg in ("out", "inplace", None) for word in node.keywords):
        return None
    name = last_name(node.func)
    if name not in PURE or (name == "transpose" and len(node.args) + len(node.keywords) < 2):  # That is not torch's.
        return None
    package = module.qualified(node.func).rpartition(".")[0]
    if package in ("torch", "torch.nn.functional") and dotted(node.func).partition(".")[0] not in scope.variables:
        in_place = any(isinstance(argument, ast.Constant) and argument.value is True for argument in node.args)
        return None if in_place and package != "torch" else "assign the result"
    if not isinstance(node.func, ast.Attribute) or not _is_tensor(scope, node.func.value, name, values):
        return None
    receiver = dotted(node.func.value)
    fix = f"assign the result: `{receiver} = {scope.quote(node)}`" if receiver else "assign the result"
    if name == "contiguous":
        return f"{fix}, or call `tensorsan.contiguous_({receiver or '...'})`"
    return f"{fix}, or call `{name}_`, which works in place" if name in names.WITH_TWIN else fix


def _is_tensor(scope: Scope, receiver: ast.expr, method: str, values: Mapping[ast.expr, Value]) -> bool:
    value, module = values.get(receiver, UNKNOWN), scope.module
    if method == "cpu" and not dotted(receiver):
        return False  # The usual way to wait for a result.
    if value.kind is not Kind.UNKNOWN:
        return value.kind is Kind.TENSOR
    if method in module.methods or (module.qualified(receiver) and _root(receiver) not in scope.variables):
        return False
    if method in names.ONLY_TENSORS or (method in names.MOSTLY_TENSORS and module.uses_torch):
        return True
    if _used_as_tensor(scope, receiver):
        return True
    by_name = is_tensor_by_name(receiver, method in names.CONVERSIONS, dotted(receiver) in scope.assigned)
    return module.uses_torch and by_name and method not in _COMMON_VERBS


def _used_as_tensor(scope: Scope, receiver: ast.expr) -> bool:
    """Whether the same function asks this variable for something that only a tensor has."""
    module, name = scope.module, dotted(receiver)
    if not name or not module.uses_torch:
        return False
    for load in module.loads_in(scope.node, last_name(receiver)):
        asked = last_name(module.parents[load])
        if dotted(load) == name and (asked in names.ONLY_TENSORS | names.WRITES or asked in ("dim", "backward")):
            around = (node for node in module.ancestors(load) if isinstance(node, Function | ast.Module))
            if next(around) is scope.node:
                return True
    return False


def _run_for_effect(scope: Scope) -> bool:
    if scope.module.runs_under(scope.statement, _OBSERVER) or _EXERCISES.search(getattr(scope.node, "name", "")):
        return True
    lines, statement = scope.module.source.lines, scope.statement
    parent = scope.module.parents[statement]
    if isinstance(parent, ast.Try) and parent.handlers and statement in parent.body and len(parent.body) <= 2:
        return True  # It tries whether the call works.
    # Between two readings of a clock, or alone in a loop that counts nothing in code that reads one.
    if isinstance(parent, ast.For) and last_name(parent.target) == "_":
        first, last = getattr(scope.node, "lineno", 1), getattr(scope.node, "end_lineno", len(lines))
        return any(_MEASURES.search(line) for line in lines[first - 1 : last])
    before, after = lines[max(0, statement.lineno - 3) : statement.lineno], lines[statement.end_lineno :][:2]
    return all(any(_MEASURES.search(line) for line in side) for side in (before, after))
