"""Tells the back end when Triton or Inductor times kernels. Our waits would distort the times, and so the choice."""

from __future__ import annotations

import functools
import sys
from typing import Any


def watch_triton_testing(testing: Any) -> None:
    _mark(testing, "do_bench")


def watch_triton_autotuner(autotuner: Any) -> None:
    _mark(autotuner.Autotuner, "_bench")  # It may have a timer of the user's, or one from before watching began.


def watch_inductor(benchmarking: Any) -> None:
    for value in vars(benchmarking).values():
        if isinstance(value, type) and issubclass(value, benchmarking.Benchmarker):
            _mark(value, "benchmark_gpu")


def _mark(owner: Any, prefix: str) -> None:
    for name, function in list(vars(owner).items()):
        if name.startswith(prefix) and callable(function):
            setattr(owner, name, _as_benchmark(function))


def _as_benchmark(function: Any) -> Any:
    @functools.wraps(function)
    def timed(*args: Any, **kwargs: Any) -> Any:
        backend = sys.modules.get(f"{__package__}._backend")
        if backend is None:
            return function(*args, **kwargs)
        backend.benchmark(1)
        try:
            return function(*args, **kwargs)
        finally:
            backend.benchmark(-1)

    return timed
