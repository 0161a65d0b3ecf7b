"""Chooses the name by which the user knows a finding's tensor."""

from __future__ import annotations

import ast
import re

from tensorsan.events import Named
from tensorsan.finding import Finding, Frame
from tensorsan.geometry import View

_PATH = r"[^\W\d][\w.]*(?:\[[\w'\".]+\][\w.]*)*"
_ESCAPE = re.compile(rf"({_PATH})\.(?:data_ptr\(\)|numpy\(\)|ctypes(?:\.data)?)")
_TARGET = re.compile(rf"\s*({_PATH})\s*(?::[^=]+)?=\s*")
_CHANGE = re.compile(r"\s*([^\W\d][\w.]*?)(?:\s*[-+*/]=|\.[a-z]\w*_\()")
_FACTORY = re.compile(r"(?:torch|np|numpy)\.\w+\(|[\w.]+\.(?:clone|contiguous|to|float|new_\w+)\(")


def choose(view: View, names: list[Named], source: str) -> str | None:
    """A tensor of just these bytes has the best name, and one that holds them the next best."""

    def rank(each: Named) -> tuple[bool, bool, bool, bool]:
        is_mentioned = re.search(rf"(?<![\w.]){re.escape(each.name)}(?!\w)", source)
        return each.view.span != view.span, not each.is_registered, not is_mentioned, each.view != view

    span = view.span
    holders = [each for each in names if each.view.base == view.base and _holds(each.view.span, span)]
    if not (best := min(holders, key=rank, default=None)):
        return None
    return best.name if best.view.span == span else f"{best.name}[...]"


def _holds(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def from_source(finding: Finding) -> str | None:
    """For a tensor that is gone, or a process that could not run Python any more: what its lines call it."""
    tensor = finding.tensor
    if not tensor or tensor.offset:
        return None
    for step in finding.story:
        if step.role in ("made", "origin") and _makes_result(_text(step.frame)) and (name := assigned(step.frame)):
            return name
    if finding.kind == "undeclared-mutation" and (name := changed(finding)):
        return name
    escapes = (_ESCAPE.fullmatch(_text(step.frame)) for step in finding.story if step.role == "exposed")
    return next((escape[1] for escape in escapes if escape), None)


def changed(finding: Finding) -> str | None:
    """The variable that the culprit changes in place."""
    found = finding.culprit and _CHANGE.match(finding.culprit.source or "")
    return found[1] if found else None


def _makes_result(expression: str) -> bool:
    """Any other call may have made the block for itself, and return something else."""
    try:
        return bool(_FACTORY.match(expression)) or isinstance(ast.parse(expression, mode="eval").body, ast.BinOp)
    except SyntaxError:
        return False


def _text(frame: Frame) -> str:
    is_known = frame.source and frame.column is not None and frame.end_line == frame.line
    return (frame.source or "")[frame.column : frame.end_column] if is_known else ""


def assigned(frame: Frame) -> str | None:
    """The variable that takes the value of just this expression."""
    source = frame.source or ""
    target, rest = _TARGET.fullmatch(source[: frame.column]), source[frame.end_column :].strip()
    return target[1] if target and _text(frame) and rest[:1] in ("", "#") else None
