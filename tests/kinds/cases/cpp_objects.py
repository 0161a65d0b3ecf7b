"""Extensions' own tensors, backward steps and classes."""

import torch
from support import build
from support.cases import faulty, legal

ext = build.extension()


@faulty("out-of-bounds-read", "bound.total_of_copy read just past the end of a 36-byte tensor that it had made")
def one_past_its_own_copy(fixed):
    ext.total_of_copy(torch.ones(3, 3), 0, 9 if fixed else 10)  # CULPRIT


@faulty("out-of-bounds-read", "bound.total_of_copy read 4 bytes before the start of a 64-byte tensor that it had made")
def one_before_its_own_copy(fixed):
    ext.total_of_copy(torch.ones(16), 0 if fixed else -1, 16)  # CULPRIT


@faulty("uninitialized-read", "bound.greatest computes with a tensor that it has made and not yet written")
def its_own_maximum_never_started(fixed):
    ext.greatest(torch.rand(9), fixed)  # CULPRIT


@faulty("strides-ignored", "the backward of Doubled treats an expanded float32[6] tensor (argument 1)")
def backward_in_cpp_after_a_sum(fixed):
    x = torch.ones(6, requires_grad=True)
    ext.doubled(x, 0 if fixed else 1).sum().backward()  # CULPRIT


@faulty("strides-ignored", "the backward of Doubled treats a transposed float32[3, 4] tensor (argument 1)")
def backward_in_cpp_after_a_transpose(fixed):
    x = torch.ones(3, 4, requires_grad=True)
    (ext.doubled(x, 0 if fixed else 1).t() * torch.rand(4, 3)).sum().backward()  # CULPRIT


@faulty("uninitialized-read", "aten::sum computed with a float32[6] tensor with 3 elements that nothing has written")
def backward_in_cpp_writes_half(fixed):
    x = torch.ones(6, requires_grad=True)
    ext.doubled(x, 0 if fixed else 2).sum().backward()
    x.grad.sum().item()  # CULPRIT


@legal
def backward_in_cpp_runs_once_for_each_pass():
    x, seen = torch.ones(3, 4, requires_grad=True), []
    y = ext.doubled(ext.doubled(x, 0), 0)
    y.register_hook(seen.append)
    for _ in range(3):
        y.t().sum().backward(retain_graph=True)
    assert len(seen) == 3
    assert torch.equal(x.grad, torch.full((3, 4), 12.0))


@faulty("use-after-free", "Canvas.paint wrote to a float32[8] tensor that was freed")
def address_kept_by_a_script_class(fixed):
    canvas = torch.classes.bound.Canvas()
    (canvas.hold if fixed else canvas.point_at)(torch.ones(8))
    canvas.paint(8)  # CULPRIT


@faulty("use-after-free", "Canvas.paint wrote to a float32[8] tensor that was freed")
def address_kept_by_a_property(fixed):
    canvas, x = ext.Canvas(), torch.ones(8)
    canvas.target = x
    if not fixed:
        del x
    canvas.paint(8)  # CULPRIT


@faulty("write-outside-view", "Canvas.paint wrote past the end of a float32[8] view (bound earlier)")
def view_held_by_an_object(fixed):
    canvas = ext.Canvas()
    canvas.hold(torch.ones(3, 8)[1])
    canvas.paint(8 if fixed else 9)  # CULPRIT


@faulty("out-of-bounds-write", "Canvas.paint wrote just past the end of a float32[8] tensor")
def tensor_held_since_long_ago(fixed):
    canvas, others = ext.Canvas(), [torch.ones(3) for _ in range(20)]
    canvas.hold(torch.ones(8))
    assert all(other.data_ptr() for other in others)
    canvas.paint(8 if fixed else 9)  # CULPRIT


@legal
def object_given_many_views_of_one_storage():
    canvas, rows = ext.Canvas(), torch.ones(40, 8)
    for row in reversed(rows.unbind()):
        canvas.hold(row)
    canvas.paint(8)
