"""The rules for Python. `flow` follows values through each function, and `addresses` and `writes` judge them."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import io
import tokenize
import warnings
from collections import ChainMap

from tensorsan.errors import undecodable
from tensorsan.lint.python.flow import Flow
from tensorsan.lint.python.module import Module
from tensorsan.lint.source import IGNORE, Source, Unreadable


def check_python(path: str, data: bytes) -> Source:
    try:
        text = importlib.util.decode_source(data)
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is {undecodable(error)}") from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise Unreadable(f"Python cannot decode it: {error}; save it as UTF-8") from None
    source = Source(path, text.split("\n"))
    tree = parse(text)
    read_comments(source, text)
    check_module(source, tree)
    return source


def parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        raise Unreadable(f"syntax error on line {error.lineno}: {error.msg}") from error
    except ValueError as error:
        raise Unreadable(str(error)) from error


def read_comments(source: Source, text: str, lines_before: int = 0) -> None:
    if IGNORE.search(text):
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            tokens = tokenize.generate_tokens(io.StringIO(text).readline)
            comments = (token for token in tokens if token.type == tokenize.COMMENT)
            source.read_comments((lines_before + c.start[0], c.start[1], c.string) for c in comments)


def check_module(source: Source, tree: ast.Module) -> None:
    module = Module(source, tree)
    if module.suspects:
        Flow(module, tree, ChainMap()).run()
