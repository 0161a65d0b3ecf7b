"""Facts about a whole file: its imports and definitions, and which lines are worth following."""

from __future__ import annotations

import ast
import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from tensorsan.lint import vocabulary as torch_names
from tensorsan.lint.source import Source, Span

Function = ast.FunctionDef | ast.AsyncFunctionDef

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
_INSPECTING_FUNCTIONS = re.compile(
    r"_?assert.*|p?print(f|_rank_?0)?|log|hex|bin|str|repr|format|len|hash|bool|isinstance|set|frozenset|Counter|divmod"
    r"|.*(?:Error|Exception)"
)
_INSPECTING_METHODS = re.compile(r"_?assert.*|expect[A-Z].*|p?print|format|Counter|echo|debug|info|warn(ing)?|error")
_TAKES_ADDRESS = re.compile(r"data_ptr|\.ctypes\.data\b")


def span(node: ast.AST) -> Span:
    assert isinstance(node, ast.expr | ast.stmt)
    return Span(node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0)


def last_name(node: ast.AST) -> str:
    """`c` of `c` or `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def dotted(node: ast.AST) -> str:
    """`a.b.c`, or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return (base := dotted(node.value)) and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def inspects(call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute):
        return bool(_INSPECTING_FUNCTIONS.fullmatch(last_name(call.func)))
    is_logger = bool(re.fullmatch(r"_*log(ger|ging)?", last_name(call.func.value), re.I))
    return is_logger or bool(_INSPECTING_METHODS.fullmatch(call.func.attr))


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
        self.imports = {"torch": "torch", "np": "numpy", "nn": "torch.nn", "F": "torch.nn.functional"}
        self.packages: set[str] = set()
        self.classes: dict[str, ast.ClassDef] = {}
        self.functions: dict[str, list[Function]] = defaultdict(list)
        self.methods: set[str] = set()
        suspects = []
        for node in statements(tree.body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._read_import(node)
            elif isinstance(node, ast.ClassDef):
                self.classes[node.name] = node
                self.methods.update(item.name for item in node.body if isinstance(item, Function))
            elif isinstance(node, Function):
                self.functions[node.name].append(node)
            elif isinstance(node, ast.stmt) and _may_lose_a_write(node):
                suspects.append(node.lineno)
        self.uses_torch = "torch" in self.packages or any("torch." in line for line in source.lines)
        self.address_helpers: dict[str, int] = {}
        if takers := [number for number, line in enumerate(source.lines, 1) if _TAKES_ADDRESS.search(line)]:
            self.address_helpers = dict(self._find_address_helpers())
            for name in self.address_helpers:
                takers += [number for number, line in enumerate(source.lines, 1) if name in line]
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
            if owner in parameters and all(isinstance(self.parents[n], ast.Attribute | ast.Compare) for n in mentions):
                yield name, parameters.index(owner)

    def gives_a_copy(self, name: str) -> bool:
        """For a function such as `def dense(t): return t.contiguous()`."""
        found = self.functions.get(name, [])
        if len(found) != 1 or found[0].decorator_list or not isinstance(last := found[0].body[-1], ast.Return):
            return False
        only_checks = all(isinstance(node, ast.Assert) or _is_docstring(node) for node in found[0].body[:-1])
        method = last.value.func if isinstance(last.value, ast.Call) else None
        return only_checks and isinstance(method, ast.Attribute) and method.attr in torch_names.CONVERSIONS | {"clone"}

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
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    @cached_property
    def loads(self) -> dict[str, list[ast.expr]]:
        """Every read of a variable or attribute, by its last name."""
        found: dict[str, list[ast.expr]] = defaultdict(list)
        for node in self.parents:
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                found[last_name(node)].append(node)
        return {name: sorted(nodes, key=lambda node: node.lineno) for name, nodes in found.items()}

    def loads_in(self, scope: ast.Module | Function, name: str) -> list[ast.expr]:
        loads = self.loads.get(name, [])
        if isinstance(scope, ast.Module):
            return loads
        ends = (scope.lineno, (scope.end_lineno or scope.lineno) + 1)
        first, last = (bisect.bisect_left(loads, line, key=lambda node: node.lineno) for line in ends)
        return loads[first:last]

    def runs_under(self, statement: ast.stmt, observer: re.Pattern[str]) -> bool:
        """Whether it is inside `with observer(...)`, or inside a function that is handed to `observer`."""
        for parent in self.ancestors(statement):
            if isinstance(parent, ast.With):
                called = [getattr(item.context_expr, "func", item.context_expr) for item in parent.items]
            elif isinstance(parent, Function):
                calls = ((load, self.parents[load]) for load in self.loads.get(parent.name, ()))
                called = [call.func for load, call in calls if isinstance(call, ast.Call) and call.func is not load]
            else:
                continue
            if any(observer.search(last_name(name)) for name in called):
                return True
        return False

    def only_inspected(self, name: str) -> bool:
        """Whether the file reads this attribute, global or function's result, and only to compare or print it."""
        verdicts = [self._inspected(node, 3) for node in self.loads.get(name, ())]
        return True in verdicts and False not in verdicts

    def _inspected(self, node: ast.AST, depth: int) -> bool | None:
        """None for a mention that does not read an address, such as `self.seen.append(...)`."""
        parent = self.parents[node]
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
            return False not in [self._inspected(load, depth - 1) for load in self.loads.get(name, ())]
        if isinstance(parent, ast.Call | ast.Subscript | ast.Tuple | ast.List | ast.ListComp | ast.GeneratorExp):
            return self._inspected(parent, depth)
        return False


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_cast(call: ast.Call) -> bool:
    """Whether the call only dresses an address as another type."""
    name = last_name(call.func)
    return name in ("int", "cast", "uintp", "uint64", "int64") or name.startswith("c_")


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
