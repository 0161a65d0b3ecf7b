"""Copies a numba function out of the project, with the constants and the other compiled functions that it uses."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
import types
from typing import Any

from tensorsan.libraries import installed
from tensorsan.repro.capture.values import public_name
from tensorsan.repro.code import Module, Source, Unknown

OPTIONS = ("parallel", "fastmath", "nogil", "error_model")
USUAL_ALIASES = {"numpy": "np"}


class _Unreachable(Exception):
    pass


class _Copier:
    def __init__(self, anonymous: bool) -> None:
        self.anonymous = anonymous
        self.names: dict[Any, str] = {}
        self.texts: list[str] = []
        self.modules = {Module("numba"): None}

    def copy(self, dispatcher: Any) -> str:
        """Returns the function's name in the script."""
        if dispatcher in self.names:
            return self.names[dispatcher]
        function = dispatcher.py_func
        name = f"kernel{len(self.names) or ''}" if self.anonymous else function.__name__
        self.names[dispatcher] = name
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        if not isinstance(tree, ast.FunctionDef):
            raise _Unreachable
        if ast.get_docstring(tree) is not None:
            tree.body = tree.body[1:] or [ast.Pass()]
        options = {key: value for key, value in dispatcher.targetoptions.items() if key in OPTIONS and value}
        spelled = ", ".join(f"{key}={value if isinstance(value, str) else True!r}" for key, value in options.items())
        tree.name, tree.returns, tree.decorator_list = name, None, []
        for argument in ast.walk(tree.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        tree.args.defaults = [ast.Constant(value) for value in function.__defaults__ or ()]
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        outer = {**function.__globals__, **dict(zip(function.__code__.co_freevars, cells, strict=True))}
        text = ast.unparse(_Renamer(self, outer, tree).visit(tree))
        self.texts.append(f"@numba.njit{f'({spelled})' if spelled else ''}\n{text}")
        return name

    def outer(self, value: Any) -> str:
        if isinstance(value, types.ModuleType) and installed.is_installed(getattr(value, "__file__", None) or "/lib/"):
            alias = USUAL_ALIASES.get(value.__name__, "")
            self.modules[Module(value.__name__, alias)] = None
            return alias or value.__name__
        if hasattr(value, "py_func"):
            return self.copy(value)
        if named := public_name(getattr(value, "__module__", None), getattr(value, "__qualname__", "")):
            module = named.parts[0] if named.parts else None
            self.modules.update({module: None} if module else {})
            return named.template.format(module and (module.alias or module.name))
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            raise _Unreachable from None
        return f"({value!r})"


class _Renamer(ast.NodeTransformer):
    def __init__(self, copier: _Copier, outer: dict[str, Any], tree: ast.FunctionDef) -> None:
        self.copier, self.outer = copier, outer
        own = [node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)]
        own += [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        self.own = {name: f"v{n}" if copier.anonymous else name for n, name in enumerate(dict.fromkeys(own))}

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(self.own[node.arg])

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.own:
            return ast.Name(self.own[node.id], node.ctx)
        return ast.parse(self.copier.outer(self.outer[node.id]), mode="eval").body if node.id in self.outer else node


@functools.cache
def of_numba(dispatcher: Any) -> Any:
    function = dispatcher.py_func
    if public := public_name(function.__module__, function.__qualname__):
        return public
    plain, anonymous = _Copier(False), _Copier(True)
    try:
        names = plain.copy(dispatcher), anonymous.copy(dispatcher)
    except (_Unreachable, OSError, SyntaxError):
        return Unknown(f"the source of {function.__name__}, or something that it uses")
    texts = ["\n\n\n".join(copier.texts) for copier in (plain, anonymous)]
    return Source(names[0], texts[0], names[1], texts[1], tuple(plain.modules))
