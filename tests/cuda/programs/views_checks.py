"""explain, overlap, layout, contiguous_ and pointers on CUDA tensors. Arguments name the checks to run."""

import sys

import torch
from support import kit

import tensorsan


def explain_marks_waits():
    a = torch.arange(12.0, device="cuda").view(4, 3).requires_grad_()
    mask, rows = a[:, 0] > 2, torch.tensor([0, 2], device="cuda")
    waiting = [lambda: torch.where(mask), lambda: a[mask], lambda: a.sum().item(), lambda: a.detach().cpu()]
    free = [lambda: a[rows], lambda: a.index_select(0, rows), lambda: a.t(), lambda: torch.where(mask[:, None], a, 0)]
    explanation = tensorsan.explain(*waiting, *free)
    seen = explanation.to_dict()["expressions"]
    assert [bool(one["synchronizations"]) for one in seen] == [True] * 4 + [False] * 4, explanation
    assert "nonzero [host waits]" in str(explanation)
    assert explanation[5].backward == ["aten.new_zeros.default", "aten.index_add.default"]
    assert seen[4]["kernels"] or "listed no kernels" in seen[4]["notes"][0]
    assert [one.relation for one in explanation][4:7] == ["copy", "copy", "view"]
    assert a.grad is None and torch.cuda.get_sync_debug_mode() == 0


def views_work_on_the_device():
    x = torch.arange(12.0, device="cuda").view(3, 4)
    assert tensorsan.overlap(x[1], x[:, 2]) and not tensorsan.overlap(x[:, ::2], x[:, 1::2])
    assert not tensorsan.overlap(x, x.cpu())
    assert "48 bytes on cuda:0" in str(tensorsan.layout(x))
    view = x.t()
    tensorsan.contiguous_(view)
    assert view.is_contiguous() and view.is_cuda and torch.equal(view, x.t())


def pointers_are_safe_on_any_stream():
    lib, main, side = kit.pointkit(), torch.cuda.current_stream(), torch.cuda.Stream()
    # The stream that is current, the one that the kernel runs on, and the one that pointers() is told of.
    for current, used, named in [(main, main, main), (main, side, None), (main, side, side), (side, side, side)]:
        for dense in (False, True):
            x, out = torch.empty(20, 30, device="cuda"), torch.zeros(30, 40, device="cuda")
            lib.fill(x.data_ptr(), x.numel(), 3.0, main.cuda_stream)  # Still queued when the block begins.
            x, part = (x, out[:15]) if dense else (x.t(), out[:, ::2])
            current.wait_stream(main)
            with torch.cuda.stream(current), tensorsan.pointers(x, out=part, stream=named) as (source, target):
                lib.scale(source, target, 600, 2.0, used.cuda_stream)
            del x
            clutter = [torch.full((600,), -1.0, device="cuda") for _ in range(4)]
            main.wait_stream(current)
            assert (part == 6).all() and out.sum() == 3600, (current, used, named, dense)
            assert all((tensor == -1).all() for tensor in clutter)


def pointers_can_be_captured():
    lib, graph = kit.pointkit(), torch.cuda.CUDAGraph()
    x, out = torch.ones(4, 5, device="cuda").t(), torch.zeros(4, 5, device="cuda").t()
    with torch.cuda.graph(graph), tensorsan.pointers(x, out=out) as (source, target):
        lib.scale(source, target, 20, 2.0, kit.stream())
    x.fill_(4)
    graph.replay()
    assert (out == 8).all()


for name in sys.argv[1:]:
    globals()[name]()
