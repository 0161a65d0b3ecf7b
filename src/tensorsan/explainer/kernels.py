"""The CUDA kernels that a piece of code launches, from torch's profiler."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

import torch

from tensorsan.libraries import mangling


@contextlib.contextmanager
def launched(enabled: bool) -> Iterator[list[str]]:
    """Fills the list when the block ends. It stays empty where the profiler cannot trace the GPU."""
    names: list[str] = []
    activity = torch.profiler.ProfilerActivity.CUDA
    if not enabled or activity not in torch.profiler.supported_activities():
        yield names
        return
    profiler = torch.profiler.profile(activities=[activity])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            profiler.start()
    except RuntimeError:  # Another profiler is running.
        yield names
        return
    try:
        yield names
    finally:
        profiler.stop()
    events = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    names += [event.name for event in sorted(events, key=lambda event: event.time_range.start)]


def short_name(kernel: str) -> str:
    """The profiler lists copies too, under names that are not C++."""
    return kernel if kernel.startswith(("Memcpy", "Memset")) else mangling.unqualified(kernel)
