"""From its third call on, an operator is seen at its C++ function. That must change nothing but the speed."""

import json
from pathlib import Path

from support.programs import plain, sanitized, write


def test_each_type_of_argument_and_result_passes_its_trial(tmp_path):
    program = """
        import json, torch
        from tensorsan.watch import _core

        x, rows, generator = torch.rand(4, 4), torch.tensor([0, 2]), torch.Generator()
        for _ in range(3):
            x.add(x, alpha=2), x.add(x, alpha=0.5), x.clone().fill_(True), x.clamp(min=0), x.clamp(max=1.0)
            x[1:], x[1], x[rows], x.view(2, 8), x.permute(1, 0), x.sum(0), x.sum(dim=None), x.argmax(1), x.argmax()
            x.to(torch.int8), torch.zeros(2, dtype=torch.int16, device="cpu", pin_memory=False), x.contiguous()
            x.t().contiguous(), torch.cat([x, x]), torch.stack([x, x]), torch._foreach_add_([x, x + 1], [1, 2.0])
            x.max(1), torch.native_layer_norm(x, [4], x[0], None, 1e-5), x.equal(x), x[0, 0].item()
            x.clone().uniform_(0, 1, generator=generator), torch.nn.functional.gelu(x, approximate="tanh")
        print(json.dumps(_core.direct_operators()))
    """
    run = sanitized(tmp_path, write(tmp_path, program))
    states = json.loads(run.out)
    assert False not in states.values() and run.places == []
    wanted = """add.Tensor fill_.Scalar clamp. slice.Tensor select.int index.Tensor view. permute.
        sum.dim_IntList argmax.
        to.dtype zeros. contiguous. cat. stack. _foreach_add_.ScalarList max.dim native_layer_norm. equal. item.
        _local_scalar_dense. uniform_. gelu."""
    assert [name for name in wanted.split() if not states.get(f"aten::{name}")] == []


def test_what_cannot_be_read_there_still_works(tmp_path):
    program = """
        import threading, torch

        def work():
            x = torch.arange(4.0)
            for _ in range(5):
                many = torch.cat([x] * 500)
                try:
                    x.view(3)
                except RuntimeError as error:
                    print(error)
                print(many.sum(), x * 2j, x.bool().add(True, alpha=True), x.clamp(max=2**63), x[-(2**62) :])

        work()
        (thread := threading.Thread(target=work)).start()
        thread.join()
        with torch.profiler.profile() as profile:
            work()
        print([event.name for event in profile.events()])
    """
    path = write(tmp_path, program)
    run = sanitized(tmp_path, path)
    assert (run.code, run.places, run.out) == (0, [], plain(tmp_path, path).out)
    assert "aten::as_strided" in run.out


def test_faults_are_found_after_many_correct_calls(tmp_path):
    program = """
        import contextlib, torch

        weight = torch.ones(4, requires_grad=True)
        for step in range(20):
            bad = step == 19
            x = torch.arange(8.0)
            (x[x > 2] if bad else x[3:]).zero_()  # lost-write
            (torch.empty(4) if bad else torch.empty(4).zero_()).add(1).sum().item()  # uninitialized-read
            y = torch.arange(16.0).view(4, 4)
            torch.mm(y, y.t() + 1, out=y if bad else torch.empty(4, 4))  # overlapping-write
            with contextlib.suppress(IndexError):
                x[torch.tensor([1, 8 if bad else 7])]
            loss = (weight * (0.0 if bad else 1.0)).sqrt().sum()  # non-finite
            loss.backward()
            weight.grad.sum().item()
    """
    path = write(tmp_path, program)
    run = sanitized(tmp_path, "--keep-going", "--nan", path)
    lines = Path(path).read_text().splitlines()
    marked = {(line.rpartition("# ")[2], number) for number, line in enumerate(lines, 1) if "  # " in line}
    assert set(run.places) == marked, run.err
