"""`tensorsan.check` runs each attempt in a child process, so these tests may call faulty kernels directly."""

import concurrent.futures

import pytest
import torch
from support import build, programs

import tensorsan


@pytest.fixture(scope="module")
def ext():
    return build.extension()


def sample():
    return torch.arange(1.0, 13).view(3, 4)


def findings_of(*call, **kwargs):
    with pytest.raises(tensorsan.Found) as raised:
        tensorsan.check(*call, **kwargs)
    return raised.value.findings


def square_with(ext, prepare_gradient):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return ext.square(x)

        @staticmethod
        def backward(ctx, grad):
            return ext.square_backward(prepare_gradient(grad), *ctx.saved_tensors)

    return Square.apply


@pytest.mark.parametrize(
    ("name", "kind", "condition"),
    [
        ("square_as_dense", "strides-ignored", "is transposed"),
        ("square_into_like", "strides-ignored", "is transposed"),
        ("square_from_storage", "strides-ignored", "is offset"),
        ("square_one_more", "out-of-bounds-write", "on the sample itself"),
        ("square_half", "uninitialized-read", "6 elements"),
        ("negate_copy_", "lost-write", "is transposed"),
        ("crash", "wild-access", "SIGABRT"),
    ],
)
@pytest.mark.usefixtures("only_layouts")
def test_faulty_kernels_are_named(ext, name, kind, condition):
    first = findings_of(getattr(ext, name), sample())[0]
    assert first.kind == kind
    assert condition in first.message
    assert first.culprit.file == __file__


@pytest.mark.usefixtures("only_layouts")
def test_contiguous_is_not_advised_for_an_offset_that_it_would_keep(ext):
    advice = findings_of(ext.square_from_storage, sample())[0].help
    assert "storage_offset()" in advice and "contiguous" not in advice


@pytest.mark.usefixtures("only_layouts")
def test_the_code_in_a_finding_shows_the_fault(ext):
    names = {"torch": torch, "x": sample()}
    exec(findings_of(lambda x: ext.square_as_dense(x), sample())[0].notes[0].split("\n", 1)[1], names)
    assert torch.equal(names["x"], sample())
    assert not torch.equal(ext.square_as_dense(names["x"]), sample() ** 2)


@pytest.mark.usefixtures("only_layouts")
def test_backward_that_assumes_a_dense_gradient(ext):
    first = findings_of(square_with(ext, lambda grad: grad), sample())[0]
    assert "the gradient is expanded" in first.message
    tensorsan.check(square_with(ext, torch.Tensor.contiguous), sample())


@pytest.mark.usefixtures("only_layouts")
def test_raw_pointers_a_constant_sample_and_keywords():
    def doubled(x, dense):
        assert x.dtype == torch.float32
        x = x.detach().contiguous() if dense else x.detach()
        out = torch.empty(x.shape)
        build.plain().twice(x.data_ptr(), out.data_ptr(), x.numel())
        return out

    assert "when x is transposed" in findings_of(doubled, x=torch.ones(3, 4), dense=False)[0].message
    tensorsan.check(doubled, x=torch.ones(3, 4), dense=True)


@pytest.mark.usefixtures("only_layouts")
def test_empty_input():
    def first_element(x):
        assert x.dtype == torch.float32
        x = x.contiguous()
        return build.plain().total(x.data_ptr(), 0, 1)

    assert "when x is empty" in findings_of(first_element, sample())[0].message


@pytest.mark.parametrize("name", ["square", "square_or_refuse", "noisy", "negate_"])
@pytest.mark.usefixtures("only_layouts")
def test_correct_random_in_place_and_refusing_functions_pass(ext, name):
    x = sample().requires_grad_()
    x.grad = torch.full((3, 4), 5.0)
    tensorsan.check(getattr(ext, name), x)
    assert torch.equal(x, sample())
    assert (x.grad == 5).all()


def test_torchs_own_operators_pass():
    tensorsan.check(torch.nn.functional.conv2d, torch.randn(2, 3, 5, 5), torch.randn(3, 3, 2, 2))
    tensorsan.check(torch.index_select, sample(), 0, torch.tensor([2, 0]))


def test_misuse_is_explained(ext):
    with pytest.raises(ValueError, match="does not accept the sample"):
        tensorsan.check(ext.square, sample().double())
    with pytest.raises(ValueError, match="at least one tensor"):
        tensorsan.check(abs, -1)
    with pytest.raises(TypeError, match="the function and then its arguments"):
        tensorsan.check(sample())


def test_under_run_its_findings_are_the_programs_to_handle(tmp_path, ext):
    source = """
        import tensorsan, torch
        from support import build
        print("before")
        try:
            tensorsan.check(build.extension().square_one_more, torch.ones(3))
        except tensorsan.Found as found:
            print(found.findings[0].kind)
    """
    run = programs.sanitized(tmp_path, programs.write(tmp_path, source))
    assert (run.code, run.out, run.places) == (0, "before\nout-of-bounds-write\n", [])


def test_numba_may_start_its_threads_after_torch_has_started_its_own(tmp_path):
    source = """
        import numba, tensorsan, torch
        torch.set_num_threads(2)
        torch.ones(1000, 1000).sum()

        @numba.njit(parallel=True)
        def total(x):
            return x.sum()

        tensorsan.check(lambda x: total(x.detach().numpy()), torch.tensor(2.0).view(1))
    """
    run = programs.plain(tmp_path, programs.write(tmp_path, source), NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS="2")
    assert run.code == 0, run.err


def test_waiting_for_a_thread_of_the_caller_is_no_finding(monkeypatch):
    monkeypatch.setattr("tensorsan.checker.sandbox.IDLE_SECONDS", 0.5)
    with concurrent.futures.ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="forked process"):
        pool.submit(int).result()
        tensorsan.check(lambda x: pool.submit(torch.neg, x).result(), sample())
