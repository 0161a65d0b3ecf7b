"""Explains expressions that come as text, with the variables that a piece of set-up code defines."""

from __future__ import annotations

import ast
import contextlib
import difflib
import functools
import os
import random
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING, Any

from tensorsan.errors import UsageError

if TYPE_CHECKING:
    from tensorsan.explainer.explanation import Explanation


@dataclass(frozen=True)
class Expression:
    source: str
    statement: CodeType | None  # For `a[b] = c` and `a += c`, whose value is then `a`.
    value: CodeType

    def run(self, variables: dict[str, Any]) -> object:
        if self.statement:
            exec(self.statement, variables)
        return eval(self.value, variables)


def explain_text(sources: Sequence[str], setups: Sequence[str]) -> Explanation:
    expressions = [_compile_expression(source) for source in sources]
    with _syntax_errors("--given"):
        setup = [compile(textwrap.dedent(code).strip(), "<given>", "exec", dont_inherit=True) for code in setups]
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would log each start and stop.
    try:
        import torch
    except ImportError as error:
        raise UsageError(f"explain needs torch, which cannot be imported: {error}") from None
    from tensorsan.explainer.explanation import Explanation
    from tensorsan.explainer.given import names_in, reachable
    from tensorsan.explainer.observe import observe

    sys.path.append("")  # So that --given can import the user's own modules, as `python -c` can.
    outcomes = []
    variables: dict[str, Any] = {}
    for expression in expressions:
        if not variables:
            variables = {"torch": torch, "__name__": "__given__"}
            _seed(torch)
            with _user_errors("--given", variables):
                for code in setup:
                    exec(code, variables)
        mentioned = names_in(expression.value)
        roots = sorted((name for name in variables if name != "__builtins__"), key=lambda name: name not in mentioned)
        given = reachable({name: variables[name] for name in roots}, mentioned)
        with _user_errors(f"`{expression.source}`", variables):
            run = functools.partial(expression.run, dict(variables))
            outcomes.append(observe(expression.source, run, given, len(expressions) > 1))
        if outcomes[-1].observation.modifies:
            variables = {}  # The next expression starts from the same values as this one did.
    return Explanation(outcomes)


def _seed(torch: Any) -> None:
    random.seed(0)
    torch.manual_seed(0)
    with contextlib.suppress(ImportError):
        import numpy

        numpy.random.seed(0)


def _compile_expression(source: str) -> Expression:
    with _syntax_errors(f"`{source}`"):
        body = ast.parse(source.strip()).body
        statement = body[0] if len(body) == 1 else None
        if isinstance(statement, ast.Expr):
            return Expression(source, None, compile(ast.Expression(statement.value), "<expression>", "eval"))
        target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
        if not isinstance(statement, ast.AugAssign) and not isinstance(target, ast.Subscript):
            raise UsageError(f"`{source}` is not an expression; put statements in --given")
        while isinstance(target, ast.Subscript):
            target = target.value
        assert target is not None
        value = compile(ast.unparse(target), "<expression>", "eval")
        return Expression(source, compile(source.strip(), "<expression>", "exec"), value)


@contextlib.contextmanager
def _syntax_errors(what: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise UsageError(f"syntax error in {what}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"cannot compile {what[:80]}: {error or 'it is nested too deeply'}") from None


@contextlib.contextmanager
def _user_errors(what: str, variables: dict[str, Any]) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output may be carrying the JSON.
            yield
    except NameError as error:
        close = difflib.get_close_matches(error.name or "", [name for name in variables if name[:2] != "__"], 1)
        hint = f"did you mean {close[0]!r}?" if close else "define it in --given"
        raise UsageError(f"in {what}: {error}; {hint}") from None
    except (Exception, SystemExit) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"{what} raised {type(error).__name__}: {reason}") from None
