"""Checks that go from full to light or off, and back: by `steps`, `with enable()` and `disable()`."""

import contextlib
import ctypes
import math
import os
import threading

import numpy
import torch
import torch._dynamo  # The first optimizer imports it, and here all the cases share that.
from support import build
from support.cases import faulty, legal, noted

import tensorsan

SETUPS = ["python"]


def trainer():
    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)
    return torch.optim.SGD([weight], lr=0.1)


def gaps(**modes):
    """Each way to leave the full checks for the length of a `with`."""
    tensorsan.enable(**modes)
    yield lambda: tensorsan.enable(light=True)
    yield tensorsan.disable


# ---- what is found, and when ----


@faulty("strides-ignored", "twice")
def a_window_repeats_calls_that_light_checks_have_seen_often(fixed):
    tensorsan.enable(steps="70:72")
    optimizer, out = trainer(), torch.zeros(4)
    x = torch.arange(8.0)[::2].contiguous() if fixed else torch.arange(8.0)[::2]
    for _ in range(75):
        build.plain().twice(x.data_ptr(), out.data_ptr(), 4)  # CULPRIT
        optimizer.step()


@faulty("uninitialized-read", "nothing has written")
def only_the_window_has_all_checks(fixed):
    tensorsan.enable(steps=range(1, 2))
    optimizer = trainer()
    torch.empty(4).sum().item()
    optimizer.step()
    (torch.zeros if fixed else torch.empty)(4).sum().item()  # CULPRIT
    optimizer.step()
    torch.empty(4).sum().item()


@faulty("out-of-bounds-write", "past the end")
def overruns_are_found_outside_the_window(fixed):
    tensorsan.enable(steps=":1")
    trainer().step()
    x = torch.zeros(16)
    ctypes.memset(x.data_ptr(), 0, 64 if fixed else 68)  # CULPRIT


@faulty("uninitialized-read", "nothing has written")
def numpy_is_watched_once_the_checks_are_full(fixed):
    tensorsan.enable(light=True)
    tensorsan.enable()
    (numpy.zeros if fixed else numpy.empty)(4).sum()  # CULPRIT


@faulty("lost-write", "copy")
def a_region_ends_with_its_block(fixed):
    with tensorsan.enable():
        x, rows = torch.zeros(4), torch.tensor([0, 1])
        x[slice(2) if fixed else rows].add_(1)  # CULPRIT
    x[rows].add_(1)
    assert "TENSORSAN_RUN" not in os.environ


@faulty("lost-write", "copy")
def an_ignored_kind_is_ignored_only_in_its_region(fixed):
    tensorsan.enable()
    x, rows = torch.zeros(4), torch.tensor([0, 1])
    with tensorsan.enable(ignore="lost-write"):
        x[rows].mul_(2)
    x[slice(2) if fixed else rows].add_(1)  # CULPRIT


@faulty("out-of-bounds-write", "past the end")
def damage_is_looked_for_as_a_region_ends(fixed):
    with tensorsan.enable():
        x = torch.zeros(10)
        array = (ctypes.c_float * 11).from_address(x.data_ptr())  # CULPRIT
        array[9 if fixed else 10] = 1


@legal
def faults_on_guarded_memory_are_survived_while_off():
    tensorsan.enable()
    x, stale = torch.zeros(16), torch.zeros(16).data_ptr()
    with tensorsan.disable():
        ctypes.string_at(x.data_ptr(), 80)
        ctypes.string_at(stale, 8)
        if not (child := os.fork()):
            ctypes.string_at(x.data_ptr(), 80)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


# ---- the pattern ----


@legal
def the_pattern_does_not_outlast_the_checks():
    for gap in gaps():
        sizes = [(torch.float32, 5), (torch.bfloat16, 4096), (torch.int64, 3), (torch.int32, 3), (torch.bool, 13)]
        buffers = [torch.empty(size, dtype=dtype) for dtype, size in [*sizes, (torch.float32, 1 << 20)]]
        computed, array = torch.empty(3) * 2, numpy.empty(3)
        for each in buffers:
            each[0] = 1
        with gap():
            assert [each.sum().item() for each in buffers] == [1] * len(buffers)
            assert computed.sum() == 0 and array.sum() == 0
            assert torch.arange(4)[buffers[2]].tolist() == [1, 0, 0]


@legal
def the_pattern_is_withdrawn_beside_other_threads():
    done = threading.Event()
    threading.Thread(target=done.wait, daemon=True).start()
    with tensorsan.enable():
        buffer = torch.empty(63)
        buffer[::2] = 1
    assert buffer.sum() == 32
    done.set()


@legal
def packed_bytes_beside_the_pattern_stay():
    packed = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    with tensorsan.enable():
        buffer = torch.empty(2 << 16, dtype=torch.bfloat16)
        buffer[1 << 16 :] = packed.view(torch.bfloat16)
    assert not buffer[: 1 << 16].any() and torch.equal(buffer[1 << 16 :].view(torch.int16), packed)


@legal
def flags_go_with_the_pattern():
    for gap in gaps():
        mask = torch.empty(8) > 0
        with gap():
            mask.copy_(mask.clone().zero_())
        mask.sum().item()


@legal
def a_protected_tensor_may_lose_the_pattern():
    for gap in gaps():
        buffer = torch.empty(8)
        with tensorsan.protect(buffer), gap():
            pass


# ---- what is remembered about operators ----


@legal
def a_copy_is_read_unseen():
    for gap in gaps():
        x = torch.zeros(4, 4)
        flat = x.t().reshape(-1)
        flat.add_(1)
        with gap():
            assert flat.sum() == 16
        del flat


@legal
def a_saved_tensor_may_lose_the_pattern():
    for gap in gaps():
        weight, padded = torch.ones(4, requires_grad=True), torch.empty(4)
        padded.numpy()[:2] = 1
        loss = (weight * padded)[:2].sum()
        with gap():
            pass
        loss.backward()


@legal
def a_kept_state_is_written_through_unseen():
    for gap in gaps():
        model = torch.nn.Linear(2, 2)
        optimizer, state = torch.optim.SGD(model.parameters(), lr=0.1), model.state_dict()
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        with gap():
            state["bias"].zero_()
        model.load_state_dict(state)


@legal
def the_checks_change_inside_backward():
    tensorsan.enable(steps=":1")
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    (weight * weight).sum().backward()
    tensorsan.enable()
    x = torch.zeros(16)
    with contextlib.suppress(tensorsan.Found), tensorsan.enable(ignore="out-of-bounds-read"):
        ctypes.string_at(x.data_ptr(), 80)
    return weight.detach()


# ---- NaNs and leaks ----


@faulty("non-finite", "log")
def a_storage_gets_another_nan_unseen(fixed):
    tensorsan.enable(nan=True)
    x = torch.zeros(4) / torch.zeros(4)
    with tensorsan.enable():
        x.fill_(-1)
    (x.abs() if fixed else x).log().sum().item()  # CULPRIT


@noted("non-finite", "log")
def a_nan_may_be_tested_after_the_region():
    with tensorsan.enable(nan=True):
        loss = torch.full((2,), -1.0).log().sum().item()  # CULPRIT
    assert math.isnan(loss)


@noted("memory-leak", "graph")
def a_graph_may_be_used_after_the_region():
    weight, total = torch.ones(1 << 18, requires_grad=True), 0
    with tensorsan.enable(leaks=True):
        for _ in range(24):
            total = total + weight.exp().sum()  # CULPRIT
    total.backward()
