"""Keeps redzones and quarantined blocks out of what torch says is allocated. Reserved memory stays the real figure."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorsan.watch.cuda import _backend

ROUNDING = 512


def correct_counters(stats: dict[str, Any], overhead: _backend.Overhead) -> None:
    for names, (small, large) in (
        (("allocated_bytes", "active_bytes"), overhead["bytes"]),
        (("requested_bytes",), overhead["requested"]),
        (("allocation", "active"), overhead["blocks"]),
    ):
        for name in names:
            for pool, extra in (("all", small + large), ("small_pool", small), ("large_pool", large)):
                counter = stats[name][pool]
                counter["current"] -= extra
                counter["peak"] = max(counter["peak"], counter["current"])
    reserved = stats["reserved_bytes"]["all"]
    reserved["current"] += overhead["guarded"]
    reserved["peak"] = max(reserved["peak"], reserved["current"])
    total = stats["allocated_bytes"]["all"]
    total["peak"] = max(overhead["peak"], total["current"])
    stats["num_ooms"] = max(stats["num_ooms"] - overhead["failures"], 0)


def correct_segment(segment: dict[str, Any], guarded: dict[int, tuple[int, int, bool]]) -> None:
    """Shows each guarded block as its data between two inactive blocks."""
    blocks = []
    for block in segment["blocks"]:
        if block["address"] not in guarded:
            blocks.append(block)
            continue
        data, requested, is_live = guarded[block["address"]]
        size = -(-requested // ROUNDING) * ROUNDING if is_live else 0
        segment["allocated_size"] -= block["size"] - size
        segment["active_size"] -= block["size"] - size
        segment["requested_size"] -= block["requested_size"] - requested * is_live
        inactive = {**block, "state": "inactive", "requested_size": 0, "frames": []}
        parts = [
            {**inactive, "size": data - block["address"]},
            {**block, "address": data, "size": size, "requested_size": requested},
            {**inactive, "address": data + size, "size": block["address"] + block["size"] - data - size},
        ]
        blocks += [part for part in parts if part["size"]]
    segment["blocks"] = blocks


def _with_counters(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def corrected(device: int) -> Any:
        stats = original(device)
        if stats and (overhead := _backend.overhead(device)):
            correct_counters(stats, overhead)
        return stats

    return corrected


def _with_snapshot(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def corrected(*args: Any, **kwargs: Any) -> Any:
        snapshot = original(*args, **kwargs)
        guarded = {start: (data, size, is_live) for start, data, size, is_live in _backend.guarded_blocks()}
        for segment in snapshot["segments"]:
            correct_segment(segment, guarded)
        return snapshot

    return corrected


def watch(torch: Any) -> None:
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            _backend.set_usage(device, torch.cuda.memory_allocated(device), torch.cuda.max_memory_allocated(device))
    wrappers = {
        "_cuda_memoryStats": _with_counters,
        "_accelerator_getDeviceStats": _with_counters,
        "_cuda_memorySnapshot": _with_snapshot,
    }
    for name, wrap in wrappers.items():
        if hasattr(torch._C, name):
            setattr(torch._C, name, wrap(getattr(torch._C, name)))
