"""Faults inside compiled graphs are named at the program's own lines."""

import contextlib
import ctypes
import os
import tempfile
import traceback
from unittest import mock

import pytest
import torch
import torch._inductor.compile_fx  # Imported once, and not in each case's process.
from support.build import extension
from support.cases import checked, faulty, legal, unchecked
from torch._inductor.codecache import CppPythonBindingsCodeCache
from torch.library import custom_op
from torch.nn import functional

torch._inductor.config.compile_threads = 1


# A custom operator in C++ has no Python line of its own. This one's body counts as torch's.
NATIVE = torch.library.Library("native", "DEF")
NATIVE.define("clear(Tensor(a!) x, int size) -> ()")
NATIVE.define("spoil(Tensor x) -> Tensor")
exec(compile("def clear(x, size):\n    ctypes.memset(x.data_ptr(), 0, size)\n", "<native>", "exec"))
NATIVE.impl("clear", globals()["clear"], "CPU")
NATIVE.impl("clear", lambda x, size: None, "Meta")


def operator(name, real, fake, mutates=()):
    made = custom_op(
        f"graphs::{name}",
        real,
        mutates_args=mutates,
        schema=f"(Tensor{'(a!)' * bool(mutates)} x) -> {'Tensor' if fake else '()'}",
    )
    made.register_fake(fake or (lambda x: None))
    return made


# ---- Lines


@faulty(
    "out-of-bounds-write", "just past the end of a float32[5, 2] tensor", "the generated code is at ...native.clear"
)
def operator_under_inductor(fixed):
    @torch.compile(dynamic=True)
    def step(x):
        x = x + 1
        torch.ops.native.clear(x, x.numel() * 4 + 4 * (not fixed))  # CULPRIT
        return x.sum()

    return step(torch.ones(5, 2))


@faulty(
    "out-of-bounds-write", "just past the end of a float32[10] tensor", '"function": "helper"', '"function": "step"'
)
def inlined_function_after_a_graph_break(fixed):
    def helper(x):
        torch.ops.native.clear(x, 40 if fixed else 44)  # CULPRIT
        return x.sum()

    @torch.compile(backend="aot_eager")
    def step(x):
        x = x + 1
        torch._dynamo.graph_break()
        return helper(x * 2)

    return step(torch.ones(10))


@faulty("out-of-bounds-write", "just past the end of a float32[10] tensor", "this happened in backward")
def operator_in_backward(fixed):
    class Cleared(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            gradient = gradient * 2
            torch.ops.native.clear(gradient, 40 if fixed else 44)  # CULPRIT
            return gradient

    x = torch.ones(10, requires_grad=True)
    torch.compile(lambda x: Cleared.apply(x).sin(), fullgraph=True)(x).sum().backward()
    return x.grad


@faulty("out-of-bounds-write", "just past the end of a float32[10] tensor")
def exported_program(fixed):
    class Model(torch.nn.Module):
        def forward(self, x):
            x = x + 1
            torch.ops.native.clear(x, 40 if fixed else 44)  # CULPRIT
            return x.sum()

    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        torch.export.save(torch.export.export(Model(), (torch.ones(10),)), file.name)
        return torch.export.load(file.name).module()(torch.ones(10))


@legal
@unchecked("the insides of graphs that AOTInductor has compiled")
def package_of_aot_inductor():
    from torch.export.pt2_archive._package import AOTICompiledModel

    return AOTICompiledModel("a loader").loader  # Building a real one takes a minute.


@faulty("out-of-bounds-write", "just past the end of a float32[11] tensor", "the generated code is at")
def cache_that_other_lines_have_filled(fixed):
    def step(x, size):
        x = x + 1
        torch.ops.native.clear(x, size)
        return x

    earlier = torch.compile(step)

    def step(x, size):
        x = x + 1
        torch.ops.native.clear(x, size)  # CULPRIT
        return x

    size = 44 if fixed else 48
    with mock.patch("ctypes.memset"):  # So that this graph does no damage.
        earlier(torch.ones(11), size)
    with mock.patch("torch._inductor.graph.GraphLowering.run", side_effect=AssertionError("the cache was missed")):
        return torch.compile(step)(torch.ones(11), size)


@faulty("out-of-bounds-write", "just past the end of a float32[12] tensor")
def cache_that_other_code_has_filled(fixed):
    def earlier(x, count):
        torch.ops.native.clear(shifted := x + 1, count)
        return shifted

    def step(x, size):
        x = x + 1
        torch.ops.native.clear(x, size)  # CULPRIT
        return x

    size = 48 if fixed else 52
    with mock.patch("ctypes.memset"):
        torch.compile(earlier)(torch.ones(12), size)
    with mock.patch("torch._inductor.graph.GraphLowering.run", side_effect=AssertionError("the cache was missed")):
        return torch.compile(step)(torch.ones(12), size)


@faulty("lost-write", "add_")
@faulty("lost-write", "mul_")
def two_faults_of_one_graph(fixed):
    @torch.compile(backend="aot_eager")
    def count(hits, seen):
        if fixed:
            hits[seen] += 1
            unused = hits[seen].mul_(2)  # noqa: F841
        else:
            hits[seen].add_(1)  # CULPRIT
            hits[seen].mul_(2)  # CULPRIT
        return hits + 1

    return count(torch.zeros(10), torch.tensor([1, 4]))


@faulty("lost-write", "fill")
def copy_that_is_written_across_a_graph_break(fixed):
    fill = extension().fill

    @torch.compile
    def step(rays):
        fill(rays[3] if fixed else rays[:, 3].contiguous(), 4)  # CULPRIT

    step(rays := torch.ones(4, 4))
    return rays


@faulty("use-after-free", "float32[10] tensor that was freed", "drops each variable", "torch.compiler.disable")
def variable_that_a_graph_break_drops(fixed):
    def clear(x):
        ctypes.memset(x.data_ptr(), 0, 40)

    @torch.compile(backend="aot_eager")
    def step():
        scratch = torch.ones(10)
        torch.compiler.disable(clear)(scratch) if fixed else ctypes.memset(scratch.data_ptr(), 0, 40)  # CULPRIT

    step()


@faulty("undeclared-mutation", "changed a float32[6] tensor that autograd saved", severity="warning")
def saved_tensor_changes_before_the_first_backward(fixed):
    scale, points = torch.ones(6, requires_grad=True), torch.arange(6.0)
    loss = torch.compile(lambda: (points * scale).sum(), options={"fx_graph_cache": False})()
    (points.clone() if fixed else points).data.zero_()  # CULPRIT
    torch.compile(lambda: (loss + 1).backward(), backend="aot_eager")()
    return scale.grad


@legal
def saved_tensor_changes_where_backward_does_not_look():
    scale, points = torch.ones(3, requires_grad=True), torch.arange(6.0)
    loss = torch.compile(lambda: (points[:3] * scale).sum(), options={"fx_graph_cache": False})()
    points.data[3:] = 0
    loss.backward()
    return scale.grad


# ---- Generated kernels


def end_kernels_with(statement):
    load = CppPythonBindingsCodeCache.load_pybinding_async

    def changed(types, source, *args, **kwargs):
        return load(types, f"{source[: source.rindex('}')]} {statement} }}", *args, **kwargs)

    CppPythonBindingsCodeCache.load_pybinding_async = changed


@faulty(
    "out-of-bounds-write",
    "a kernel from torch.compile wrote just past the end of a float32[3, 5] tensor",
    "the fault is the compiler's",
    "cpp_fused_mul_sin_0",
    "the same kernel was made from this too",
    "aot_eager",
)
def kernel_that_inductor_gets_wrong(fixed):
    end_kernels_with(f"out_ptr0[{14 if fixed else 15}] = 0;")

    @torch.compile(options={"fx_graph_cache": False})
    def step(x):
        x = x.sin()
        return x * 2  # CULPRIT

    return step(torch.ones(3, 5))


@legal
def whole_vectors_in_the_tail_of_a_padded_loop():
    @torch.compile(dynamic=True)
    def pool(x):
        return functional.pad(x, (0, 0, 0, -len(x) % 4)).view(-1, 4, x.shape[1]).sum(1)

    return pool(torch.arange(21.0).view(7, 3))


@faulty("out-of-bounds-read", "a kernel from torch.compile read just past the end of a float32[4, 4] tensor")
def single_element_that_inductor_reads_too_far(fixed):
    end_kernels_with(f"out_ptr0[0] += ((volatile const float *)in_ptr0)[{15 if fixed else 16}];")
    step = torch.compile(lambda x: x * 2, options={"fx_graph_cache": False})  # CULPRIT
    return step(torch.ones(4, 4))


@faulty("bad-metadata", "float32[8, 8]")
def kernel_on_a_released_storage(fixed):
    @torch.compile
    def decay(weight):
        flat = weight.view(-1)
        sizes = torch.linalg.vector_norm(flat.view(8, 8), dim=0)  # CULPRIT
        return sizes.sin()

    weight = torch.ones(8, 8)
    decay(weight)
    weight.untyped_storage().resize_(256 if fixed else 0)
    return decay(weight)


@faulty("uninitialized-read", "a kernel from torch.compile computed with a float32[40] tensor that nothing has written")
def unwritten_input_at_a_late_call(fixed):
    @torch.compile
    def shift(x, bias):
        x = x.sin()
        x = x + bias  # CULPRIT
        return x.relu()

    for step in range(6):
        total = shift(torch.ones(40), torch.zeros(40) if fixed or step < 5 else torch.empty(40)).sum().item()
    return total


@faulty("uninitialized-read", "a kernel from torch.compile computed with a float32[40] tensor that nothing has written")
def unwritten_input_is_only_compared(fixed):
    @torch.compile
    def count(x):
        return (x > 0).sum()  # CULPRIT

    return count(torch.zeros(40) if fixed else torch.empty(40)).item()


@legal
def warm_up_and_half_filled_cache():
    @torch.compile
    def attend(cache, x):
        cache[:2] = x
        return cache[:2].relu().sum()

    attend(torch.empty(8, 4), torch.empty(2, 4))
    return attend(torch.empty(8, 4), torch.ones(2, 4)).item()


# ---- `empty`


@faulty("uninitialized-read", "aten::index_add_ computed with a float32[4, 3] tensor that nothing has written")
def accumulator_in_the_graph(fixed):
    @torch.compile
    def sums(points, clusters):
        total = torch.zeros(4, 3) if fixed else torch.empty(4, 3)
        total.index_add_(0, clusters, points)  # CULPRIT
        return total / 2

    return sums(torch.ones(8, 3), torch.arange(8) % 4)


@faulty("uninitialized-read", "computed with a float32[10] tensor with 2 elements that nothing has written")
def output_for_a_kernel_that_breaks_the_graph(fixed):
    @torch.compile
    def make(x):
        return torch.empty_like(x), x + 1

    out, _ = make(torch.ones(10))
    ctypes.memset(out.data_ptr(), 0, 40 if fixed else 32)
    return out.sum().item()  # CULPRIT


@legal
def buffer_that_is_filled_in_pieces():
    @torch.compile
    def join(x):
        out = torch.empty(3, 4)
        out[0], out[1] = x, x * 2
        return out, out[:2].sum()

    return join(torch.ones(4))[1]


# ---- Indices


@faulty(
    "index-out-of-range", "aten::embedding was given indices[1, 2] = 9, but the table, a float32[9, 4] tensor, has 9"
)
def token_at_a_late_call(fixed):
    table = torch.nn.Embedding(9, 4).requires_grad_(False)

    @torch.compile(dynamic=True)
    def pool(ids):
        hidden = table(ids[:, 1:])  # CULPRIT
        return hidden.mean(1)

    for step in range(5):
        ids = torch.ones(2, 4 + step, dtype=torch.int64)
        ids[1, 3] = 8 if fixed else 5 + step
        shape = pool(ids).shape
    return shape


@faulty("index-out-of-range", "was given target[3] = 5, but the scores, a float32[4, 5] tensor, have 5 classes")
@checked("indices")
def label_past_the_classes(fixed):
    @torch.compile
    def loss(logits, labels, calls):
        calls += 1
        return functional.cross_entropy(logits, labels.view(-1))  # CULPRIT

    return loss(torch.ones(4, 5), torch.tensor([[0, -100], [4, 4 if fixed else 5]]), torch.tensor(0))


@faulty("index-out-of-range", "aten::index was given index[2] = 6, but dimension 1 of a float32[2, 6] tensor")
@unchecked("indices that are computed in the graph that starts at compiled.py")
def computed_index_at_a_late_call(fixed):
    @torch.compile
    def sample(table, positions):
        cells = (positions * 6).long()
        return table[..., cells]  # CULPRIT

    sample(torch.ones(2, 6), torch.tensor([0.0, -0.5, 0.9]))
    return sample(torch.ones(2, 6), torch.tensor([0.0, -0.5, 0.9 if fixed else 1.0]))


@faulty("index-out-of-range", "aten::index_add was given index[1] = 4, but dimension 0 of a float32[4, 2] tensor")
def index_in_a_hand_written_backward(fixed):
    class LookUp(torch.autograd.Function):
        @staticmethod
        def forward(context, table, ids):
            context.save_for_backward(ids.clamp(max=3) if fixed else ids)
            return table[ids.clamp(max=3)]

        @staticmethod
        def backward(context, gradient):
            return gradient.new_zeros(4, 2).index_add(0, *context.saved_tensors, gradient), None  # CULPRIT

    table = torch.ones(4, 2, requires_grad=True)
    torch.compile(lambda ids: LookUp.apply(table, ids))(torch.tensor([0, 4])).sum().backward()
    return table.grad


@legal
def indices_that_are_changed_in_place_first():
    @torch.compile
    def look_up(table, ids):
        ids.view(-1).clamp_(max=3)
        return table[ids]

    return look_up(torch.arange(4.0), torch.tensor([[1, 7]]))


@legal
def index_error_that_the_program_catches():
    try:
        torch.compile(lambda table, ids: table[ids], backend="aot_eager")(torch.ones(3), torch.tensor([3]))
    except IndexError:
        return "caught"


# ---- Custom operators


@faulty("undeclared-mutation", "graphs::bump changed `x`, a float32[4] tensor that its schema calls read-only")
def undeclared_write_that_the_compiler_drops(fixed):
    bump = operator("bump", lambda x: x.add_(1) is None or None, None, ["x"] * fixed)

    @torch.compile(backend="aot_eager")
    def step(x):
        bump(x)  # CULPRIT
        return x * 2

    return step(torch.ones(4))


@faulty(
    "bad-metadata",
    "graphs::a returns a tensor with sizes [4, 3], but its fake implementation says [3, 4]",
    "the fake implementation is here",
    severity="warning",
)
@faulty(
    "bad-metadata", "graphs::b returns a tensor with strides [4, 1], but its fake ... says [1, 3]", severity="warning"
)
@faulty(
    "bad-metadata", "graphs::c returns a tensor with dtype float64, but its fake ... says float32", severity="warning"
)
def fakes_that_differ(fixed):
    a = operator("a", lambda x: x.new_ones(4, 3), lambda x: x.new_empty((4, 3) if fixed else (3, 4)))
    b = operator("b", lambda x: x.new_ones(3, 4), lambda x: x.new_empty(3, 4) if fixed else x.new_empty(4, 3).t())
    c = operator("c", lambda x: x.double(), lambda x: x.double() if fixed else x.clone())

    @torch.compile(backend="aot_eager")
    def step(x):
        first = a(x)  # CULPRIT
        second = b(x)  # CULPRIT
        return first, second, c(x)  # CULPRIT

    return [each.tolist() for each in step(torch.ones(3, 4))]


def let_spoil_return_its_argument(fixed):
    NATIVE.impl("spoil", lambda x: x.clone() if fixed else x.contiguous(), "CPU")
    NATIVE.impl("spoil", torch.empty_like, "Meta")


@faulty(
    "bad-metadata",
    "returns a tensor in an argument's memory, but its fake ... says memory of its own",
    severity="warning",
)
def result_that_aliases_an_argument(fixed):
    let_spoil_return_its_argument(fixed)

    @torch.compile(backend="aot_eager")
    def step(x):
        return torch.ops.native.spoil(x).sin()  # CULPRIT

    # Left alone, torch warns of this, or raises if the environment has CI.
    with torch._functorch.config.patch(error_on_custom_op_aliasing=False):
        return step(torch.ones(4))


@faulty("bad-metadata", "returns a tensor in an argument's memory", severity="warning")
def aliasing_result_that_torch_refuses(fixed):
    let_spoil_return_its_argument(fixed)

    @torch.compile(backend="aot_eager")
    def step(x):
        return torch.ops.native.spoil(x).cos()  # CULPRIT

    refusal = contextlib.nullcontext() if fixed else pytest.raises(RuntimeError, match="must not also be an input")
    with torch._functorch.config.patch(error_on_custom_op_aliasing=True), refusal:
        step(torch.ones(4))


@legal
@checked("fake implementations")
def operator_with_effects_and_a_size_from_data():
    calls = []

    def positive(x):
        calls.append(os.getpid())
        return x[x > 0]

    keep = operator("keep", positive, lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        step = torch.compile(lambda x: keep(x).sum(), backend="aot_eager", fullgraph=True)
        return [step(torch.arange(-2.0, 3)).item() for _ in range(3)], len(calls)


@legal
def same_graphs_and_same_traceback():
    def refuse(x):
        raise ValueError

    step = torch.compile(lambda x, call: call(x.sin()), backend="aot_eager")
    try:
        step(torch.ones(2), operator("refuse", refuse, torch.empty_like))
    except ValueError as error:
        names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    return names, dict(torch._dynamo.utils.counters["stats"]), dict(torch._dynamo.utils.counters["frames"])
