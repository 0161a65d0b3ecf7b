"""Facts about a whole file: its imports and definitions, and which lines are worth following."""

from __future__ import annotations

import ast
import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from tensorsan.lint import vocabulary as torch_names
from tensorsan.lint.memo import remembered
from tensorsan.lint.python.index import Function, Index, dotted, end, last_name, start
from tensorsan.lint.source import Source, Span

PURE = (
    torch_names.CONVERSIONS
    | torch_names.RESHAPES
    | torch_names.VIEWS
    | torch_names.COPIES
    | torch_names.ARITHMETIC
    | torch_names.JOINS
    | torch_names.ACTIVATIONS
    | {"sort"}
) - torch_names.words("mm bmm matmul addmm baddbmm einsum")  # A bare product warms up or tunes a device.
COLLECTIVES = torch_names.words("all_reduce recv irecv all_gather_into_tensor reduce_scatter_tensor")
# Calls that look at an address as a number and never at the memory behind it.
_INSPECTING_FUNCTIONS = torch_names.words(
    "print pprint hex bin str repr format len hash bool isinstance set frozenset Counter divmod"
)
_INSPECTING_METHODS = torch_names.words(
    "print pprint format Counter echo debug info warn warning error critical exception"
)
_MESSAGE = re.compile(r"%[#\d]*[dsxr]|\w \w|[:=] ?$")
# Python's, NumPy's, cffi's and ctypes'.
_CASTS = re.compile(r"int|cast|uintp|u?int64|c_(void_p|char_p|s?size_t|u?(long|longlong|int64))")
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)
_TAKES_ADDRESS = re.compile(r"data_ptr|\.ctypes\.data\b")


def span(node: ast.AST) -> Span:
    assert isinstance(node, ast.expr | ast.stmt)
    return Span(*start(node), *end(node))


def inspects(call: ast.Call) -> bool:
    """Whether it asserts, prints or logs. One that is given a message does, whatever it is called."""
    name = last_name(call.func)
    known = _INSPECTING_METHODS if isinstance(call.func, ast.Attribute) else _INSPECTING_FUNCTIONS
    if name.startswith("assert") or name in known:
        return True
    texts = (argument.value for argument in call.args[:2] if isinstance(argument, ast.Constant))
    has_message = any(isinstance(text, str) and _MESSAGE.search(text) for text in texts)
    return has_message and not is_cast(call) and name != "new"


def looks_up(call: ast.Call) -> bool:
    """Whether the first argument is a key, as in `seen.add(key)`, and unlike in `lib.add(a, b, n)`."""
    most = {"get": 2, "setdefault": 2, "pop": 2, "add": 1, "discard": 1, "remove": 1, "index": 1, "count": 1}
    return isinstance(call.func, ast.Attribute) and 0 < len(call.args) <= most.get(call.func.attr, 0)


def statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every statement at any depth. It is much quicker than `ast.walk`, which visits expressions too."""
    pending = list(body)
    while pending:
        node = pending.pop()
        yield node
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, block, ())


class Module:
    def __init__(self, source: Source, tree: ast.Module) -> None:
        self.source = source
        self.tree = tree
        self.imports = {"torch": "torch"}
        self.answers: dict[object, Any] = {}
        self.packages: set[str] = set()
        self.classes: dict[str, ast.ClassDef] = {}
        self.functions: dict[str, list[Function]] = defaultdict(list)
        self.methods: set[str] = set()
        self.constructed: set[str] = set()  # The classes that have an `__init__`.
        suspects = []
        for node in statements(tree.body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._read_import(node)
            elif isinstance(node, ast.ClassDef):
                self.classes[node.name] = node
                methods = {item.name for item in node.body if isinstance(item, Function)}
                self.methods |= methods
                self.constructed |= {node.name} if "__init__" in methods else set()
            elif isinstance(node, Function):
                self.functions[node.name].append(node)
            elif isinstance(node, ast.stmt) and _may_lose_a_write(node):
                suspects.append(node.lineno)
        self.uses_torch = "torch" in self.packages or any("torch." in line for line in source.lines)
        self.address_helpers: dict[str, int] = {}
        if takers := [number for number, line in enumerate(source.lines, 1) if _TAKES_ADDRESS.search(line)]:
            self.address_helpers = dict(self._find_address_helpers())
            takers += [load.lineno for name in self.address_helpers for load in self.index.loads.get(name, ())]
        self.suspects = sorted(suspects + takers)

    def _read_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            full = f"{'.' * node.level}{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            package = full.partition(".")[0]
            self.packages.add(package)
            if alias.asname or isinstance(node, ast.ImportFrom):
                self.imports[alias.asname or alias.name] = full
            else:
                self.imports[package] = package

    def _find_address_helpers(self) -> Iterator[tuple[str, int]]:
        """Functions such as `def ptr(t): return c_void_p(t.data_ptr())`, with the position of `t`."""
        named: dict[str, Function | ast.Lambda] = {
            n: found[0] for n, found in self.functions.items() if len(found) == 1
        }
        for node in statements(self.tree.body):
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda) and dotted(node.targets[0]):
                named[last_name(node.targets[0])] = node.value
        for name, function in named.items():
            parameters = [p.arg for p in function.args.posonlyargs + function.args.args if p.arg not in ("self", "cls")]
            last = function.body[-1] if isinstance(function.body, list) else ast.Return(function.body)
            result = last.value if isinstance(last, ast.Return) else None
            if isinstance(result, ast.IfExp):
                result = result.orelse if isinstance(result.body, ast.Constant) else result.body
            while isinstance(result, ast.Call) and result.args and is_cast(result):
                result = result.args[-1] if isinstance(result.args[0], ast.Constant) else result.args[0]
            if not isinstance(result, ast.Call) or last_name(result.func) not in torch_names.ADDRESS:
                continue
            owner = dotted(result.func).rpartition(".")[0]
            # One that does more with the tensor may also keep it.
            mentions = [node for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == owner]
            uses = (self.index.parents[node] for node in mentions)
            if owner in parameters and all(isinstance(use, ast.Attribute | ast.Compare) for use in uses):
                yield name, parameters.index(owner)

    @remembered
    def gives_a_copy(self, name: str) -> bool:
        """For a function such as `def dense(t): return t.contiguous()`."""
        found = self.functions.get(name, [])
        if len(found) != 1 or found[0].decorator_list or not isinstance(last := found[0].body[-1], ast.Return):
            return False
        only_checks = all(isinstance(node, ast.Assert) or _is_docstring(node) for node in found[0].body[:-1])
        method = last.value.func if isinstance(last.value, ast.Call) else None
        return only_checks and isinstance(method, ast.Attribute) and method.attr in torch_names.CONVERSIONS | {"clone"}

    @remembered
    def only_inspects(self, name: str) -> bool:
        """Whether this is a function of the file's that only compares or prints its arguments."""
        found = self.functions.get(name, [])
        if len(found) != 1:
            return False
        parameters = {node.arg for node in ast.walk(found[0].args) if isinstance(node, ast.arg)} - {"self", "cls"}
        reads = [node for node in ast.walk(found[0]) if isinstance(node, ast.Name) and node.id in parameters]
        return bool(reads) and all(self._inspected(node, 3) for node in reads)

    def qualified(self, node: ast.AST) -> str:
        """The full name of something imported, such as "torch.nn.functional.relu", or ""."""
        first, dot, rest = dotted(node).partition(".")
        return self.imports[first] + dot + rest if first in self.imports else ""

    def has_suspect(self, node: ast.stmt) -> bool:
        at = bisect.bisect_left(self.suspects, node.lineno)
        return at < len(self.suspects) and self.suspects[at] <= (node.end_lineno or node.lineno)

    @cached_property
    def index(self) -> Index:
        return Index(self.tree)

    @remembered
    def mentioned(self, definition: ast.AST) -> set[str]:
        """The names that a function, a class or a lambda takes from around it."""
        names: set[str] = set()
        own, pending = set(), list(ast.iter_child_nodes(definition))
        for node in pending:
            if isinstance(node, Function | ast.Lambda):
                names |= self.mentioned(node)
            elif isinstance(node, ast.Name):
                names.add(node.id)
            elif isinstance(node, ast.arg):
                own.add(node.arg)
            else:
                pending += ast.iter_child_nodes(node)
        return names - own

    @remembered
    def loops_inside(self, loop: ast.AST) -> int:
        """How deep loops nest in a loop; or comprehensions and lambdas in one of those."""
        deepest, pending = 0, list(ast.iter_child_nodes(loop))
        for node in pending:
            if isinstance(node, _LOOPS):
                deepest = max(deepest, 1 + self.loops_inside(node))
            elif isinstance(loop, ast.expr) or not isinstance(node, ast.expr | Function):
                pending += ast.iter_child_nodes(node)
        return deepest

    @remembered
    def is_read_outside(self, scope: ast.AST, name: str) -> bool:
        return len(self.index.loads_in(scope, name)) < len(self.index.loads.get(name, ()))

    @remembered
    def _verdicts(self, name: str, depth: int) -> set[bool | None]:
        return {self._inspected(node, depth) for node in self.index.loads.get(name, ())}

    def only_inspected(self, name: str) -> bool:
        """Whether the file reads this attribute, global or function's result, and only to compare or print it."""
        verdicts = self._verdicts(name, 3)
        return True in verdicts and False not in verdicts

    @remembered
    def _inspected(self, node: ast.AST, depth: int) -> bool | None:
        """None for a mention that does not read an address, such as `self.seen.append(...)`."""
        parent = self.index.parents[node]
        if isinstance(parent, ast.Compare | ast.FormattedValue | ast.Assert | ast.If | ast.UnaryOp):
            return True
        if isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mod | ast.BitAnd):
            return True
        if isinstance(parent, ast.Subscript) and parent.slice is node:
            return True
        if isinstance(parent, ast.Call) and parent.func is not node:
            return (looks_up(parent) and parent.args[0] is node) or inspects(parent)
        if isinstance(parent, ast.Attribute) and parent.attr in ("append", "extend", "clear"):
            return None
        if isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load):
            return None
        if isinstance(parent, ast.Assign) and depth and (name := last_name(parent.targets[0])):
            return False not in self._verdicts(name, depth - 1)
        if isinstance(parent, ast.Call | ast.Subscript | ast.Tuple | ast.List | ast.ListComp | ast.GeneratorExp):
            return self._inspected(parent, depth)
        return False


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_cast(call: ast.Call) -> bool:
    """Whether the call only dresses an address as another type."""
    return bool(_CASTS.fullmatch(last_name(call.func)))


def _may_lose_a_write(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        if isinstance(call := node.value, ast.FormattedValue):
            call = call.value
        if not isinstance(call, ast.Call):
            return isinstance(call, ast.BinOp)
        name = last_name(call.func)
        if name.endswith("_"):
            return not name.endswith("__")
        writes = name == "fill" or name in COLLECTIVES or any(word.arg in ("out", "inplace") for word in call.keywords)
        return writes or name in PURE
    if isinstance(node, ast.Assign):
        return any(isinstance(target, ast.Subscript | ast.Tuple) and _has_item(target) for target in node.targets)
    return isinstance(node, ast.AugAssign)


def _has_item(target: ast.expr) -> bool:
    return isinstance(target, ast.Subscript) or any(map(_has_item, getattr(target, "elts", ())))
