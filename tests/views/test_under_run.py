"""The cures must not look like the disease: `pointers` and `contiguous_` are clean under `tensorsan run`."""

import json
import subprocess
import sys

import pytest

KERNELS = """
void add(const float *a, const float *b, float *out, long n) { for (long i = 0; i < n; i++) out[i] = a[i] + b[i]; }
void bump(float *x, long n) { for (long i = 0; i < n; i++) x[i] += 1; }
"""
PROGRAM = """
import ctypes, sys, torch, tensorsan

lib = ctypes.CDLL(sys.argv[1])
lib.add.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_long]
lib.bump.argtypes = [ctypes.c_void_p, ctypes.c_long]


class Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        out = torch.empty_like(a)
        ctx.save_for_backward(a)
        with tensorsan.pointers(a, b, out=out) as addresses:
            lib.add(*addresses, out.numel())
        return out

    @staticmethod
    def backward(ctx, grad):
        return Add.apply(grad, torch.zeros_like(ctx.saved_tensors[0])), None


for _ in range(5):
    x, y = torch.arange(12.0).view(3, 4).t(), torch.ones(3).expand(4, 3)
    for out in (torch.empty(4, 3), torch.empty(3, 4).t(), torch.zeros(4, 9)[:, 1::3], torch.empty(9, 3)[2:6]):
        with tensorsan.pointers(x, y * 2, out=out) as addresses:
            lib.add(*addresses, 12)
        with tensorsan.pointers(out=out) as (address,):
            lib.bump(address, 12)
        assert torch.equal(out, x + 3)

    weight = torch.nn.Parameter(x.clone())
    optimizer = torch.optim.Adam([weight], fused=True)
    for step in range(4):
        Add.apply(weight, y).sum().backward()
        if step == 2:
            tensorsan.contiguous_(weight, x, y)
            lib.bump(x.data_ptr(), 12)
        optimizer.step()
    assert x[0].tolist() == [1, 5, 9] and tensorsan.overlap(x, x.t()) and "contiguous" in str(tensorsan.layout(x))
    assert tensorsan.explain(lambda: weight[[0, 1]].add_(1), lambda: weight[:2] + 1).relation == "copy"

if sys.argv[2] == "escape":
    with tensorsan.pointers(x.t()) as (address,):
        pass
    lib.bump(address, 12)
"""


@pytest.mark.parametrize(("ending", "kinds"), [("clean", []), ("escape", ["use-after-free"])])
def test_under_run(tmp_path, ending, kinds):
    (tmp_path / "kernels.c").write_text(KERNELS)
    (tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run(["cc", "-shared", "-fPIC", "kernels.c", "-o", "kernels.so"], cwd=tmp_path, check=True)
    command = [sys.executable, "-m", "tensorsan", "run", "--json", "out.json", "program.py", "./kernels.so", ending]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert [found["kind"] for found in json.loads((tmp_path / "out.json").read_text())["findings"]] == kinds, (
        done.stderr
    )
    assert done.returncode == (66 if kinds else 0), done.stderr
