"""Copies IPython's cells to the log. They are in no file, and a report may be written after the kernel has died."""

from __future__ import annotations

import contextlib
import functools
import linecache
import sys
from typing import Any

from tensorsan.events import Cell
from tensorsan.watch import start
from tensorsan.wire import append_event


def _record(file: str, number: int) -> None:
    with contextlib.suppress(OSError):  # A kernel can outlive its run, and so its log.
        append_event(start.log_path(), Cell(file=file, name=f"In[{number}]", lines=linecache.getlines(file)))


def watch(compilerop: Any) -> None:
    cache = compilerop.CachingCompiler.cache

    @functools.wraps(cache)
    def cache_and_record(self: object, transformed_code: str, number: int = 0, *args: object, **kwargs: object) -> str:
        file: str = cache(self, transformed_code, number, *args, **kwargs)
        _record(file, number)
        if "tensorsan:" in transformed_code:
            start.expect_suppressions()
        return file

    compilerop.CachingCompiler.cache = cache_and_record
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        for file, number in getattr(shell.compile, "_filename_map", {}).items():
            _record(file, number)
