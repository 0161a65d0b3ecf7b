"""The planted bugs, each named after its kind. A copy of this file runs under `tensorsan run` as the user's program.

usage: plants.py DEVICE faulty|fixed KIND...
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
import warnings

import torch

from tensorsan.selftest.routines import Gpu, Host

N = 256


class NotABugHere(Exception):
    pass


def ramp(on: Host | Gpu, length: int = N) -> torch.Tensor:
    return torch.arange(1.0, length + 1, device=on.device)


def out_of_bounds_write(on: Host | Gpu, fixed: bool) -> None:
    source, target = ramp(on, N + 1), torch.zeros(N + 1 if fixed else N, device=on.device)
    on.copy(target.data_ptr(), source.data_ptr(), N + 1)  # culprit


def out_of_bounds_read(on: Host | Gpu, fixed: bool) -> None:
    source, target = ramp(on, N + 1 if fixed else N), torch.zeros(N + 1, device=on.device)
    on.copy(target.data_ptr(), source.data_ptr(), N + 1)  # culprit


def use_after_free(on: Host | Gpu, fixed: bool) -> None:
    source, target = ramp(on), torch.zeros(N, device=on.device)
    address = source.data_ptr()
    if not fixed:
        del source
    on.copy(target.data_ptr(), address, N)  # culprit


def write_outside_view(on: Host | Gpu, fixed: bool) -> None:
    source, (_, middle, _) = ramp(on), torch.zeros(N, device=on.device).split(100)

    def fill(part: torch.Tensor) -> None:
        on.copy(part.data_ptr(), source.data_ptr(), 100 if fixed else 128)  # culprit

    # An address alone may stand for more than its view. An operator has declared what it writes.
    library = torch.library.Library("selftest", "DEF")
    library.define("fill(Tensor(a!) part) -> ()")
    library.impl("fill", fill, "CompositeExplicitAutograd")
    torch.ops.selftest.fill(middle)


def strides_ignored(on: Host | Gpu, fixed: bool) -> None:
    column, target = ramp(on, 2 * N).view(N, 2)[:, 0], torch.zeros(N, device=on.device)
    source = column.contiguous() if fixed else column
    on.copy(target.data_ptr(), source.data_ptr(), N)  # culprit


def dtype_mismatch(on: Host, fixed: bool) -> None:
    pointer = ctypes.POINTER(ctypes.c_double)
    split = ctypes.CDLL(None).modf
    split.argtypes, split.restype = [ctypes.c_double, pointer], ctypes.c_double
    whole = torch.zeros(2, dtype=torch.float64 if fixed else torch.float32)
    split(2.5, ctypes.cast(whole.data_ptr(), pointer))  # culprit


def undeclared_mutation(on: Host | Gpu, fixed: bool) -> None:
    weight, source, saved = ramp(on).requires_grad_(), ramp(on) + 1, ramp(on)
    loss = (weight * saved).sum()
    target = saved.clone() if fixed else saved
    on.copy(target.data_ptr(), source.data_ptr(), N)  # culprit
    loss.backward()


def uninitialized_read(on: Host | Gpu, fixed: bool) -> None:
    source, target = ramp(on), torch.empty(N, device=on.device)
    on.copy(target.data_ptr(), source.data_ptr(), N if fixed else N // 2)  # culprit
    target.sum().item()  # culprit


def index_out_of_range(on: Host | Gpu, fixed: bool) -> None:
    indices = torch.tensor([0, 3 if fixed else 4], device=on.device)
    if isinstance(on, Gpu):
        ramp(on, 4)[indices].tolist()  # culprit
    else:
        torch.sparse_coo_tensor(indices[None], ramp(on, 2), (4,))  # culprit


def bad_metadata(on: Host | Gpu, fixed: bool) -> None:
    weights = ramp(on)
    weights.untyped_storage().resize_(weights.nbytes if fixed else 0)  # culprit
    weights.sum().item()  # culprit


def lost_write(on: Host | Gpu, fixed: bool) -> None:
    weights, chosen = ramp(on), torch.tensor([1, 3], device=on.device)
    if fixed:
        weights[chosen] = 0
    else:
        weights[chosen].zero_()  # culprit


def wild_access(on: Host | Gpu, fixed: bool) -> None:
    source, target = ramp(on), torch.zeros(N, device=on.device)
    on.copy(target.data_ptr() if fixed else 0, source.data_ptr(), N)  # culprit


def wrong_device(on: Gpu, fixed: bool) -> None:
    if on.reaches_pageable_memory():
        raise NotABugHere("this GPU can read pageable host memory")
    source, target = ramp(on) if fixed else ramp(on).cpu(), torch.zeros(N, device=on.device)
    on.copy(target.data_ptr(), source.data_ptr(), N)  # culprit


def wrong_stream(on: Gpu, fixed: bool) -> None:
    with torch.cuda.stream(torch.cuda.Stream()):
        source, target = ramp(on), torch.zeros(N, device=on.device)
        on.copy(target.data_ptr(), source.data_ptr(), N, stream=None if fixed else 0)  # culprit


def launch_error(on: Gpu, fixed: bool) -> None:
    source, target = ramp(on), torch.zeros(N, device=on.device)
    on.copy(target.data_ptr(), source.data_ptr(), N, threads=128 if fixed else 4096)  # culprit
    target.sum().item()


def plant(kind: str, device: str, fixed: bool) -> None:
    """Prints how it went, unless tensorsan stops the process first."""
    outcome = {"kind": kind}
    try:
        globals()[kind.replace("-", "_")](Host() if device == "cpu" else Gpu(device), fixed)
    except NotABugHere as reason:
        outcome["skipped"] = str(reason)
    except Exception as error:
        outcome["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
    print(json.dumps(outcome), flush=True)


def main(device: str, variant: str, *kinds: str) -> None:
    warnings.simplefilter("ignore")
    for kind in kinds:
        # A bug may end its process, and forking saves importing torch for each one.
        if not os.fork():
            plant(kind, device, variant == "fixed")
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
