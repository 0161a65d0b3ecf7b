"""Whether a statement is run for its error, its warnings, its time or its trace, and not for its result."""

from __future__ import annotations

import ast
import bisect
import enum
import re

from tensorsan.lint.memo import remembered
from tensorsan.lint.python.index import Function, With, dotted, last_name
from tensorsan.lint.python.module import PURE, Module, statements

# These match the full names that the file's imports give, and unittest's methods.
_EXPECTS_ERROR = re.compile(r"pytest\.raises|(numpy|torch)\.testing\.[\w.]*raises\w*|\.assert\w*Raises\w*")
_OBSERVES = re.compile(
    r"""(warnings|timeit|cProfile|profile|tracemalloc|nvtx|triton\.testing|numpy\.testing)\..* | \.assert\w+
    | contextlib\.suppress | pytest\.(warns|deprecated_call) | torch\.(jit\.trace|cuda\.graph)
    | torch\.(profiler|autograd\.profiler\w*|cuda\.nvtx|cuda\.profiler|utils\.benchmark|utils\.flop_counter|testing)\..*
    | torch\.(overrides|utils\._python_dispatch|_subclasses|fx|_dynamo\.testing)\..*""",
    re.VERBOSE,
)
_ONLY_SETS_UP = re.compile(
    r"torch\.(\w+\.)*(no_grad|enable_grad|set_grad_enabled|inference_mode|autocast|device|stream)|tempfile\..*|open"
)
_MEASURES = re.compile(
    r"""time\.(time|perf_counter|monotonic|process_time|thread_time)(_ns)? | timeit\.default_timer | \.elapsed_time
    | torch\.\w+\.(max_)?memory_(allocated|reserved) | (torch\.\w+)?\.synchronize""",
    re.VERBOSE,
)


class Purpose(enum.IntEnum):
    RESULT = 0
    UNCLEAR = 1  # It is all that is given to a context manager or a function that the file does not show.
    EFFECT = 2
    ERROR = 3


def expects_error(module: Module, statement: ast.stmt) -> bool:
    return _of_block(module, module.index.places[statement].block) is Purpose.ERROR


def of_statement(module: Module, statement: ast.stmt) -> Purpose:
    place, parent = module.index.places[statement], module.index.parents[statement]
    is_probe = isinstance(parent, ast.Try) and parent.handlers and len(parent.body) <= 2 and statement in parent.body
    first, last = statement.lineno, statement.end_lineno or statement.lineno
    if is_probe or (_measures(module, first - 2, first) and _measures(module, last + 1, last + 2)):
        return Purpose.EFFECT
    around = _of_block(module, place.block)
    if isinstance(parent, ast.For) and _only_repeats(module, parent):
        lines = getattr(place.scope, "lineno", 1), getattr(place.scope, "end_lineno", len(module.source.lines))
        return max(around, Purpose.EFFECT if _measures(module, *lines) else Purpose.UNCLEAR)
    if place.block and _only_computes(module, place.block) and _measures(module, last + 1, last + 1):
        return Purpose.EFFECT
    return around


def _full_name(module: Module, node: ast.expr) -> str:
    return module.qualified(node) or (f".{node.attr}" if isinstance(node, ast.Attribute) else dotted(node))


@remembered
def _measuring_lines(module: Module) -> list[int]:
    return sorted(call.lineno for call in module.index.calls if _MEASURES.fullmatch(_full_name(module, call.func)))


def _measures(module: Module, first: int, last: int) -> bool:
    lines = _measuring_lines(module)
    return bisect.bisect_left(lines, first) < bisect.bisect_right(lines, last)


@remembered
def _only_repeats(module: Module, loop: ast.For) -> bool:
    """Whether it counts turns with a number that it never reads."""
    counts = isinstance(loop.iter, ast.Call) and dotted(loop.iter.func) == "range"
    return counts and not module.index.loads_in(loop, dotted(loop.target))


@remembered
def _only_computes(module: Module, block: ast.stmt) -> bool:
    """Whether its statements do nothing but throw results away and wait for them."""
    if isinstance(block, ast.Expr):
        call = block.value
        return not isinstance(call, ast.Call) or last_name(call.func) in PURE or last_name(call.func) == "synchronize"
    return isinstance(block, With | Function | ast.For) and all(_only_computes(module, inner) for inner in block.body)


@remembered
def _of_block(module: Module, block: With | Function | None) -> Purpose:
    if block is None:
        return Purpose.RESULT
    if isinstance(block, With):
        called = (getattr(item.context_expr, "func", item.context_expr) for item in block.items)
        own = max(_of_wrapper(module, wrapper) for wrapper in called)
    else:
        own = _of_receivers(module, block.name)
    if own is Purpose.UNCLEAR and not _only_computes(module, block):
        own = Purpose.RESULT
    return max(own, _of_block(module, module.index.places[block].block))


@remembered
def _of_receivers(module: Module, function: str) -> Purpose:
    """Of the calls that a function is passed to."""
    calls = ((load, module.index.parents[load]) for load in module.index.loads.get(function, ()))
    receivers = (call.func for load, call in calls if isinstance(call, ast.Call) and call.func is not load)
    return max((_of_wrapper(module, receiver) for receiver in receivers), default=Purpose.RESULT)


def _of_wrapper(module: Module, wrapper: ast.expr) -> Purpose:
    name = _full_name(module, wrapper)
    if known := _of_library(name):
        return known
    if name in module.classes or len(module.functions.get(name, ())) == 1:
        return _of_definition(module, module.classes.get(name) or module.functions[name][0])
    return Purpose.RESULT if _ONLY_SETS_UP.fullmatch(name) else Purpose.UNCLEAR


def _of_library(name: str) -> Purpose:
    if _EXPECTS_ERROR.fullmatch(name):
        return Purpose.ERROR
    return Purpose.EFFECT if _OBSERVES.fullmatch(name) or _MEASURES.fullmatch(name) else Purpose.RESULT


@remembered
def _of_definition(module: Module, definition: ast.ClassDef | Function) -> Purpose:
    """Of a context manager or a function in this file."""
    if any(isinstance(node, ast.ExceptHandler) for node in statements(definition.body)):
        return Purpose.EFFECT
    used = (node for node in ast.walk(definition) if isinstance(node, ast.Name | ast.Attribute))
    found = max((_of_library(_full_name(module, node)) for node in used), default=Purpose.RESULT)
    return found or (Purpose.UNCLEAR if isinstance(definition, ast.ClassDef) else Purpose.RESULT)
