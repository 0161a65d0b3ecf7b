"""Watching that is turned off and on again around GPU tensors."""

import torch
from support import kit
from support.cases import faulty, legal
from support.kit import stream, zeros

import tensorsan

DEVICES = ["cuda"]

lib = kit.imagekit()


@legal
def a_marked_storage_is_overwritten_unseen():
    bad = torch.empty(64, device="cuda") * 2
    with tensorsan.disable():
        bad.fill_(1)
    return bad.sum().item()


@faulty("out-of-bounds-write", "paint_kernel wrote just past the end")
def launches_are_watched_again(fixed):
    older = zeros(101, 60)
    with tensorsan.disable():
        newer = older + 1
        lib.paint(newer.data_ptr(), 101, 60, True, stream())
    lib.paint(older.data_ptr(), 101, 60, fixed, stream())  # CULPRIT
    return older.sum() + newer.sum()
