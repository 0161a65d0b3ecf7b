"""`--compare-eager`. The faults come from back ends that are wrong on purpose, so that no fix in torch removes them."""

import torch
import torch._inductor.compile_fx  # Imported once, and not in each case's process.
from functorch.compile import make_boxed_func
from support.cases import checked, faulty, legal, unchecked
from torch._dynamo.backends.common import aot_autograd
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

SETUPS = ["compare-eager"]

aten = torch.ops.aten
torch._inductor.config.compile_threads = 1


def backend(fixed, target, replacement, in_backward=False):
    """AOTAutograd, with one operator exchanged."""

    def keep(module, inputs):
        return make_boxed_func(module)

    def spoil(module, inputs):
        for node in module.graph.nodes:
            node.target = replacement if node.target is target and not fixed else node.target
        module.recompile()
        return keep(module, inputs)

    return aot_autograd(fw_compiler=keep if in_backward else spoil, bw_compiler=spoil if in_backward else keep)


def values(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), **options)


@faulty(
    "compiled-mismatch", "the result `total` differs from eager mode's in 1 element", "up to `sin`", "in float64 it is"
)
def result_is_narrowed_to_its_first_wrong_step(fixed):
    @torch.compile(backend=backend(fixed, aten.sin.default, aten.cos.default), dynamic=True)
    def step(x):
        x = x * 2 + 1
        x = x.exp() + x.sin()  # CULPRIT
        x = x.tanh()
        total = x.sum()
        return total

    return step(values(5, 3))


@faulty("compiled-mismatch", "differs from eager mode's in ... elements")
def error_of_a_thousandth(fixed):
    def rough(x):
        return functional.gelu(x, approximate="tanh")

    @torch.compile(backend=backend(fixed, aten.gelu.default, rough))
    def step(x):
        return functional.gelu(x @ x.t() / 8)  # CULPRIT

    return step(values(16, 16))


@faulty("compiled-mismatch", "differs from eager mode's in 1 element: element [700]")
def one_element_among_masks_and_in_bfloat16(fixed):
    def wrong(x):
        return x.neg().index_fill(0, torch.tensor([700]), 9)

    @torch.compile(backend=backend(fixed, aten.neg.default, wrong))
    def step(x):
        return -x  # CULPRIT

    x = values(1000, dtype=torch.bfloat16)
    x[:300] = -1e30
    return step(x).sum()


@faulty("compiled-mismatch", "`state` after the call differs from eager mode's in 4 elements")
def write_to_an_input(fixed):
    @torch.compile(backend=backend(fixed, aten.add.Tensor, aten.sub.Tensor))
    def step(state, x):
        scaled = x * 2
        state.add_(scaled)  # CULPRIT
        return scaled

    return step(torch.zeros(4), torch.ones(4))


@faulty("compiled-mismatch", "the gradient of `layer.weight` differs from eager mode's", "up to `sin`")
def gradient(fixed):
    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 3, bias=False)

    @torch.compile(backend=backend(fixed, aten.cos.default, aten.sin.default, in_backward=True))
    def step(x):
        x = layer(x)
        x = x.sin()  # CULPRIT
        return x.tanh()

    step(values(4, 3)).square().sum().backward()
    return layer.weight.grad


@faulty("compiled-mismatch", "the gradient of `x` differs")
@checked("the comparison with eager mode")
def gradient_through_a_checkpoint(fixed):
    @torch.compile(backend=backend(fixed, aten.cos.default, aten.sin.default, in_backward=True))
    def step(x):
        return checkpoint(torch.sin, x, use_reentrant=False)  # CULPRIT

    step(values(4, requires_grad=True)).sum().backward()


@faulty("compiled-mismatch", "the result `total` differs", "up to `sin`")
def part_whose_result_does_not_fit_its_storage(fixed):
    def spoiled(module, inputs):
        def run(x):
            [result] = module(x)
            if result.ndim:
                result.untyped_storage().resize_(0)
            return [result if result.ndim else result + 1]

        return module if fixed else run

    @torch.compile(backend=spoiled)
    def step(x):
        x = x.sin()  # CULPRIT
        total = x.sum()
        return total

    return step(values(4))


@faulty("compiled-mismatch", "has dtype float64, but in eager mode float32")
def dtype(fixed):
    @torch.compile(backend=backend(fixed, aten.neg.default, lambda x: -x.double()))
    def step(x):
        return -x  # CULPRIT

    return step(values(4))


@faulty("compiled-mismatch", "differs from eager mode's in 1 element: element [] is")
def integers_at_a_later_call(fixed):
    @torch.compile(backend=backend(fixed, aten.argmax.default, aten.argmin.default))
    def step(x):
        return x.argmax()  # CULPRIT

    return [step(torch.ones(3) if call < 3 else values(3)).item() for call in range(4)]


@faulty("compiled-mismatch", "the result `kept` differs")
@unchecked("they depend on random numbers")
def beside_random_numbers(fixed):
    @torch.compile(backend=backend(fixed, aten.sin.default, aten.cos.default))
    def step(x):
        noisy = functional.dropout(x)
        kept = x.sin()  # CULPRIT
        return noisy, kept

    torch.manual_seed(0)
    return step(values(8))[0], torch.rand(2)


@faulty("compiled-mismatch", "the result `out` differs", "could not be narrowed down")
def operator_with_effects_still_runs_once(fixed):
    calls = []

    @torch.library.custom_op("compared::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x.clone()

    count.register_fake(torch.empty_like)

    @torch.compile(backend=backend(fixed, aten.sin.default, aten.cos.default))
    def step(x):
        out = count(x).sin()  # CULPRIT
        return out

    step(values(4))
    assert len(calls) == 1


@legal
@checked("the comparison with eager mode")
def another_order_of_a_sum_that_cancels():
    def one_by_one(x):
        return torch.tensor(x.numpy().cumsum(dtype="float32")[-1])

    x = values(20_000).abs() * 1000
    step = torch.compile(lambda x: x.sum(), backend=backend(False, aten.sum.default, one_by_one))
    return step(torch.cat([x, -x.flip(0)])), step(torch.full((40_000,), 0.1))


@legal
def thresholds_that_rounding_decides():
    def by_reciprocal(x, divisor):
        return x * (1 / divisor)

    step = torch.compile(
        lambda x: ((x / 41).floor(), (x / 41).long(), x / 41 >= 1),
        backend=backend(False, aten.div.Tensor, by_reciprocal),
    )
    x = torch.arange(200.0) * 41
    assert not torch.equal(step(x)[0], (x / 41).floor())


@legal
def ties_and_repeated_targets():
    def from_the_end(x, *args):
        found = aten.topk.default(x.flip(0), *args)
        return found[0], len(x) - 1 - found[1]

    step = torch.compile(lambda x: x.topk(2), backend=backend(False, aten.topk.default, from_the_end))
    assert not torch.equal(step(torch.ones(5))[1], torch.ones(5).topk(2)[1])

    def reversed_writes(x, indices, source, *args):
        return aten.index_put.default(x, [indices[0].flip(0)], source.flip(0))

    put = torch.compile(
        lambda *args: torch.index_put(*args), backend=backend(False, aten.index_put.default, reversed_writes)
    )
    assert put(torch.zeros(3), [torch.tensor([1, 1])], torch.tensor([5.0, 6.0]))[1] == 5


@legal
@checked("the comparison with eager mode")
def training_under_inductor_and_autocast():
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.ReLU(), torch.nn.Linear(16, 3)
    model = torch.nn.Sequential(*layers)
    step = torch.compile(lambda x, labels: functional.cross_entropy(model(x), labels))
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            loss = step(values(32, 8), torch.arange(32) % 3)
        loss.backward()
    return [each.tolist() for each in (loss, layers[0].weight.grad, layers[1].running_var)]


@legal
@unchecked("the comparison with eager mode in the graph that starts at compiled_mismatch.py...not plain")
def tensor_subclass():
    class Tagged(torch.Tensor):
        pass

    return torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2).as_subclass(Tagged)).tolist()
