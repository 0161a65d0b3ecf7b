"""uninitialized-read: computing with unwritten memory is legal until the result does harm."""

import contextlib
import copy
import functools
import io
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from support import build
from support.cases import faulty, legal, noted
from torch import nn

lib, ext = build.plain(), build.extension()
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def padded(fixed, rows=3, dtype=torch.float32):
    """Five rows of 40, of which the first few are ones."""
    x = (torch.zeros if fixed else torch.empty)(5, 40, dtype=dtype)
    x[:rows] = 1
    return x


def silently():
    return contextlib.redirect_stdout(io.StringIO())


# ---- each harm, blamed on the first line that computed ----


@faulty("uninitialized-read", "aten::mul ... a float32[5, 40] tensor with 80 elements that nothing has written")
def read_out_many_lines_later(fixed):
    y = padded(fixed) * 2  # CULPRIT
    for dtype in (*FLOATS, torch.float32):  # Many of these kernels lose a NaN's payload.
        y = F.gelu(y.to(dtype).relu()).softmax(-1).exp()
    float(F.max_pool2d(y[None], 2).amax())


@faulty("uninitialized-read", "aten::item read out a float32[] tensor that nothing has written")
def element_read_as_it_is(fixed):
    padded(fixed)[4, 0].item()  # CULPRIT


@faulty("uninitialized-read", "aten::_foreach_add_ computed with a float32[5, 40] tensor that nothing has written")
def parameter_takes_it(fixed):
    weight = nn.Parameter(torch.ones(5, 40))
    weight.grad = padded(fixed, rows=0)
    torch.optim.SGD([weight], lr=0.1, foreach=True).step()  # CULPRIT


@faulty("uninitialized-read", "aten::lerp_ ... a float32[5, 40] tensor with 80 elements that nothing has written")
def gradient_left_unwritten(fixed):
    class Lazy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: padded(fixed))

    weight = nn.Parameter(torch.ones(5, 40))
    optimizer = torch.optim.Adam([weight])
    for _ in range(2):
        Lazy.apply(weight).sum().backward()
        optimizer.step()  # CULPRIT


@faulty("uninitialized-read", "aten::add ... a float32[5, 40] tensor with 80 elements that nothing has written")
def formatted(fixed):
    y = padded(fixed) + 1  # CULPRIT
    repr(y)


@faulty("uninitialized-read", "this line printed a float32[5, 40] tensor with 80 elements that nothing has written")
def half_written_and_printed(fixed):
    with silently():
        print("result", padded(fixed))  # CULPRIT


@faulty("uninitialized-read", "aten::add ... a float32[5, 40] tensor with 80 elements that nothing has written")
def printed_as_a_list(fixed):
    y = padded(fixed) + 1  # CULPRIT
    rows = y.tolist()
    with silently():
        print({"last": rows[-1]})


@faulty("uninitialized-read", "aten::add ... a float32[5, 40] tensor with 80 elements that nothing has written")
def saved(fixed):
    y = padded(fixed) + 1  # CULPRIT
    torch.save({"y": y}, io.BytesIO())


@faulty("uninitialized-read", "aten::gt ... a float32[5, 40] tensor with 80 elements that nothing has written")
def comparison_counted(fixed):
    keep = padded(fixed) > 0.5  # CULPRIT
    int(keep.float().sum(1)[4])


@faulty("uninitialized-read", "aten::argmax ... a float32[5, 40] tensor with 80 elements that nothing has written")
def maximum_used_as_an_index(fixed):
    best = padded(fixed).argmax(1)  # CULPRIT
    torch.arange(40.0)[best][3].item()


@faulty("uninitialized-read", "aten::gt computed with a float32[5] tensor with 2 elements that nothing has written")
def mask_decides_a_size(fixed):
    keep = padded(fixed)[:, 0] > 0.5  # CULPRIT
    torch.arange(5)[keep]


@faulty("uninitialized-read", "aten::lt computed with a float32[5] tensor with 2 elements that nothing has written")
def mask_decides_what_is_assigned(fixed):
    winner = torch.zeros(5, 2, dtype=torch.long)
    is_better = padded(fixed)[:, 0] < 0.5  # CULPRIT
    winner[is_better] = 1
    winner.sum().item()


@faulty("uninitialized-read", "aten::embedding took its indices from ... 80 elements that nothing has written")
def some_indices_unwritten(fixed):
    F.embedding(padded(fixed, dtype=torch.long), torch.ones(2, 2))  # CULPRIT


@faulty("uninitialized-read", "aten::embedding computed with an int64[5, 40] tensor that nothing has written")
def all_indices_unwritten(fixed):
    x = F.embedding(padded(fixed, rows=0, dtype=torch.long), torch.ones(2, 2))  # CULPRIT
    nn.Linear(2, 2)(F.layer_norm(x, (2,))).mean().backward()


@faulty("uninitialized-read", "aten::sum ... memory that nothing had written, in or for an int64[5, 40] tensor")
def converted_to_integers(fixed):
    padded(fixed).long().sum().item()  # CULPRIT


@faulty("uninitialized-read", "aten::add_ ... an int64[5, 40] tensor with 80 elements that nothing has written")
def counters_incremented(fixed):
    counts = padded(fixed, dtype=torch.long)
    counts += 1  # CULPRIT
    counts[4].tolist()


@faulty("uninitialized-read", "aten::softmax ... a float32[5, 40] tensor with 80 elements that nothing has written")
def operator_refuses_it(fixed):
    weights = padded(fixed).softmax(1)  # CULPRIT
    with contextlib.suppress(RuntimeError):
        torch.multinomial(weights, 1)


@faulty("uninitialized-read", "aten::batch_norm ... a float32[5, 40] tensor with 80 elements that nothing has written")
def probe_spoils_running_statistics(fixed):
    norm = nn.BatchNorm1d(40)
    norm(padded(fixed))  # CULPRIT
    norm.eval()(torch.ones(2, 40)).sum().item()


@faulty("uninitialized-read", "aten::mul ... a float32[5, 40] tensor with 80 elements that nothing has written")
def masked_by_multiplying(fixed):
    y = padded(fixed) * (torch.arange(5) < 3)[:, None]  # CULPRIT
    y.sum().item()


@faulty("uninitialized-read", "NumPy's multiply ... a float32[5, 40] tensor with 80 elements that nothing has written")
def computed_by_numpy(fixed):
    y = padded(fixed).numpy() * 2  # CULPRIT
    torch.from_numpy(y.astype(np.float64)).sum().item()


@faulty("uninitialized-read", "a reduction in NumPy ... 80 elements that nothing has written")
def reduced_by_numpy(fixed):
    padded(fixed, dtype=torch.int32).numpy().sum()  # CULPRIT


@faulty("uninitialized-read", "this line used a value computed from unwritten memory")
def by_a_way_that_is_not_followed(fixed):
    y = torch.frombuffer(bytearray(padded(fixed).numpy().tobytes()), dtype=torch.float32)
    y.sum().item()  # CULPRIT


@noted("uninitialized-read", "aten::argmax ... 80 elements that nothing has written, and the program may use")
def padded_results_as_a_list():
    best = padded(False).argmax(1)  # CULPRIT
    assert best.tolist()[:3] == [0, 0, 0]


@noted("uninitialized-read", "aten::argmax ... 80 elements that nothing has written, and the program may use")
def padded_results_as_an_array():
    best = padded(False).argmax(1)  # CULPRIT
    best.numpy()[3:] = 0
    assert best.sum() == 0


@noted("uninitialized-read", "aten::add_ ... 80 elements that nothing has written, and the program may use")
def padded_flat_buffer_saved():
    flat = padded(False)
    flat.add_(1)  # CULPRIT
    torch.save(flat, io.BytesIO())


# ---- results that are dropped ----


@legal
def shapes_probed():
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(), nn.LazyLinear(7), nn.Sigmoid()
    for dtype in FLOATS[:3]:
        y = nn.Sequential(*layers).to(dtype)(torch.empty(2, 3, 16, 16, dtype=dtype))
        assert torch.where(y > 0, y, -y).topk(2).indices.shape == (2, 2)
        assert F.binary_cross_entropy(y, torch.ones_like(y)).shape == () and y.multinomial(1).shape == (2, 1)
    assert nn.Embedding(9, 4)(torch.empty(2, 6, dtype=torch.long)).shape == (2, 6, 4)
    assert ext.square(torch.empty(8)).shape == (8,)


@legal
def traced_with_an_empty_example():
    warnings.simplefilter("ignore")
    traced = torch.jit.trace(nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval(), torch.empty(3, 4))
    assert traced(torch.ones(3, 4)).isfinite().all()


@legal
def tail_of_a_cache_masked():
    for dtype in FLOATS:
        scores = padded(False, dtype=dtype) @ torch.ones(40, dtype=dtype)
        is_stale = torch.arange(5) >= 3
        assert scores.masked_fill(is_stale, -torch.inf).softmax(0).sum().round() == 1
        assert torch.where(is_stale, 0, scores).sum() == scores.masked_fill_(is_stale, 0).sum() == 120


@legal
def padding_cut_off_after_deciding():
    x, is_real = padded(False), (torch.arange(5) < 3)[:, None]
    assert x.argmax(1)[:3].tolist() == [0] * 3 and x.sort(1).values[:3].sum() == 120
    assert ((x > 0) & is_real).sum() == ((x > 0) * is_real).sum() == torch.where(is_real, x.long(), 0).sum() == 120
    assert ((x < 0) | ~is_real).sum() == 80 and (x > 0).any(0).all() and not (x < 0).all()
    assert F.embedding(x.argmax(1), torch.ones(40, 2))[:3].sum() == 6 and (x > 0).int().argmax(0).sum() == 0
    assert (x > 0).long().cumsum(0)[2].sum() == 120 and torch.cat([x > 0, x > 0])[5].all()


@legal
def integer_padding_masked():
    for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64):
        x, is_real = padded(False, dtype=dtype), (torch.arange(5) < 3)[:, None]
        assert (x.float() * is_real).sum() == (x * is_real).sum() == (x + 1)[:3].sum() - 120 == 120
        x[3:] = 0
        assert x.sum() == 120


@legal
def flagged_elements_overwritten_by_any_route():
    writers = [
        lambda x: x.zero_(),
        lambda x: x.view(torch.uint8).fill_(0),
        lambda x: lib.fill(x.data_ptr(), 0, 10, 0),
        lambda x: x.index_fill_(0, torch.tensor([3, 4]), 0),
        lambda x: x.untyped_storage().fill_(0),
        lambda x: torch.mul(torch.zeros(5, dtype=torch.long), 2, out=x),
        lambda x: x.mul_(0),
    ]
    for write in writers:
        write(best := padded(False).argmax(1))
        assert best.sum() == 0


@legal
def nibbles_packed_into_fresh_bytes():
    packed = torch.empty(64, dtype=torch.uint8)
    packed.copy_(packed & 0xF0 | 1).copy_(packed & 0x0F | 0x20)
    assert packed.sum() == 64 * 0x21


@legal
def missing_values_beside_padding():
    for dtype in FLOATS:
        x = padded(False, dtype=dtype)
        x[0, 0] = torch.nan
        assert (x * 2).relu()[:3].isnan().sum() == 1 and (x * 2)[0].sum().isnan()
        y = padded(False, dtype=dtype).relu()
        y[3:] = torch.nan
        assert y.isnan().sum() == 80 and padded(False, dtype=dtype).masked_fill_(y != y, torch.nan).sum().isnan()
    assert (padded(False) * 0 / 0)[0].isnan().all()


@legal
def parameters_handled_before_they_are_loaded():
    def make():
        return nn.utils.parametrizations.weight_norm(nn.utils.skip_init(nn.Linear, 4, 4))

    state = {name: torch.ones_like(value) for name, value in make().state_dict().items()}
    model = copy.deepcopy(make()).half().float()
    with silently():
        print(model.bias, repr(nn.Parameter(torch.Tensor(3, 3)).half()))
    torch.save(nn.utils.skip_init(nn.Linear, 4, 4).state_dict(), io.BytesIO())
    model.load_state_dict(state)
    model(torch.ones(4)).sum().backward()


@legal
def padded_flat_buffer_updated():
    flat, gradients = padded(False), torch.ones(5, 40)
    weight = nn.Parameter(flat[:3])
    for _ in range(3):
        weight.sum().backward()
        flat.add_(gradients, alpha=-0.5)
    torch.save({"weight": weight}, io.BytesIO())
    assert weight.sum() == -60


@legal
def native_code_runs_over_padding():
    x, y, mask = padded(False), torch.zeros(5, 40), torch.empty(5, 40, dtype=torch.bool)
    lib.add_into(x.data_ptr(), y.data_ptr(), 200)
    lib.mark_positive(x.data_ptr(), mask.data_ptr(), 200, True)
    assert y[:3].sum() == ext.square(x)[:3].sum() == mask[:3].sum() == 120


@faulty("uninitialized-read", "mark_positive ... a float32[5, 40] tensor with 80 elements that nothing has written")
def native_comparison_counted(fixed):
    x, mask = padded(fixed), torch.empty(5, 40, dtype=torch.bool)
    lib.mark_positive(x.data_ptr(), mask.data_ptr(), 200, True)  # CULPRIT
    mask.sum().item()


@legal
def numpy_never_warns_of_the_pattern():
    warnings.simplefilter("error")
    own = np.empty((100_000, 40))
    own[:3] = 1
    for x in (own, padded(False).numpy(), padded(False).double().numpy(), padded(False).half().numpy()):
        out = np.zeros(x.shape, np.int16)
        out[:] = x
        results = x.astype(np.float32), x.astype(int), np.array(x, np.uint8), out, x * 1, np.logaddexp(x, -np.inf)
        assert all(result[:3].sum() == 120 for result in (*results, np.cumsum(x, 0)[[0] * 3], x @ np.eye(40)))


@legal
def unknown_operator_that_only_copies():
    x = torch.ops.aten._test_parallel_materialize(padded(False), 1)
    y = torch.ops.aten._test_functorch_fallback(x, x)
    assert "tensor" in repr(y) and y[:3].sum() == 120


@legal
def shared_memory_seen_by_numpy():
    warnings.simplefilter("error")
    x = padded(False).share_memory_().numpy()
    assert (x * 2).astype(np.float64)[:3].sum() == 240


@legal
def packed_bytes_beside_padding():
    torch.manual_seed(0)
    packed, x = torch.randint(0, 256, (400_000,), dtype=torch.uint8), torch.empty(220_000, dtype=torch.float16)
    x[:200_000] = packed.view(torch.float16)
    assert x.clone().numpy()[:200_000].tobytes() == x.numpy()[:200_000].tobytes() == packed.numpy().tobytes()


@faulty("uninitialized-read", "aten::sum ... 200,000 elements that nothing has written")
def large_and_joined_first(fixed):
    x = torch.empty(100, 10_000)
    x[: None if fixed else 50], x[60:] = 1, 1
    torch.cat([x, x]).sum().item()  # CULPRIT


@legal
def half_filled_buffer_equals_its_copy():
    for dtype in (*FLOATS, torch.int64):
        x, file = padded(False, dtype=dtype), io.BytesIO()
        torch.save(x, file)
        assert torch.equal(torch.load(io.BytesIO(file.getvalue())), x)
        x = padded(False, dtype=dtype)
        assert torch.allclose(x.clone(), x) and torch.equal(x, x)


@faulty("uninitialized-read", "aten::allclose read out ... 80 elements that nothing has written")
def compared_with_what_it_should_be(fixed):
    torch.allclose(padded(fixed), padded(True))  # CULPRIT


@legal
def output_argument_in_opcheck():
    @torch.library.custom_op("harm::ones_into", mutates_args=["out"])
    def ones_into(out: torch.Tensor) -> None:
        out.fill_(1)

    torch.library.opcheck(ones_into, (torch.empty(4),), test_utils="test_schema")


@legal
def probe_through_torchs_own_checks():
    logits = nn.Linear(4, 3)(torch.empty(2, 4))
    assert F.one_hot(logits.argmax(1), 3).shape == torch.distributions.Normal(logits + 1, 1).sample().shape
    assert torch.distributions.Categorical(logits=logits).sample().shape == (2,)
    assert torch.distributions.Categorical(logits=padded(False)).sample()[:3].max() < 40


@faulty("uninitialized-read", "aten::add ... a float32[5, 40] tensor with 80 elements that nothing has written")
def sampled_from_and_used(fixed):
    mean = padded(fixed) + 1  # CULPRIT
    torch.distributions.Normal(mean, 1).rsample().sum().item()


@legal
def layers_set_up_before_they_are_loaded():
    warnings.simplefilter("ignore")
    quantize = functools.partial(torch.ao.quantization.quantize_dynamic, qconfig_spec={nn.Linear})
    for change in (lambda layer: quantize(nn.Sequential(layer)), nn.utils.parametrizations.orthogonal):
        model, trained = change(nn.utils.skip_init(nn.Linear, 8, 8)), change(nn.Linear(8, 8))
        model.load_state_dict(trained.state_dict())
        assert torch.equal(model(torch.ones(1, 8)), trained(torch.ones(1, 8)))


@legal
def integers_cleared_by_arithmetic():
    a, b, c, d = (torch.empty(8, dtype=dtype) for dtype in (torch.long, torch.long, torch.bool, torch.bool))
    a *= 0
    b ^= b
    c &= False
    d |= True
    assert a.sum() == b.sum() == c.sum() == 0 and d.sum() == 8
