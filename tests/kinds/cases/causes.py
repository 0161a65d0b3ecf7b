"""What a finding says beside its kind and line: which tensor, where, when and why."""

import ctypes
import importlib
import importlib.util
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from support import kernels
from support.cases import checked, faulty, legal, noted, setups
from torch import nn

lib = kernels.load("lookups.c")


# ---- Causes


@faulty("out-of-bounds-read", "gather read", "`picks[2] = 40` leads ... `table`, which has 32 elements", "x[index[i]]")
@setups("default", "keep-going", "gvisor")
def bad_index(fixed):
    table, picks, out = torch.ones(4, 8), torch.tensor([9, 30, 31 if fixed else 40, 3]), torch.zeros(4)
    lib.gather(table.data_ptr(), picks.data_ptr(), out.data_ptr(), 4)  # CULPRIT


@faulty("out-of-bounds-write", "wrote just past the end", "off by one")
def copied_values_are_no_indices(fixed):
    target, source = torch.zeros(10, dtype=torch.int32), torch.arange(10 if fixed else 11, dtype=torch.int32)
    ctypes.memmove(target.data_ptr(), source.data_ptr(), source.nbytes)  # CULPRIT


@faulty("out-of-bounds-read", "gather read", "`picks[1] = -3000000000` leads", "the values of `picks` from 0 to 31")
def index_too_negative_to_count_from_the_end(fixed):
    table, picks, out = torch.ones(32), torch.tensor([9, 0 if fixed else -3_000_000_000]), torch.zeros(2)
    lib.gather(table.data_ptr(), picks.data_ptr(), out.data_ptr(), 2)  # CULPRIT


@faulty("out-of-bounds-read", "gather read", "`picks[1] = 3000000000` leads ... `table`")
def far_index(fixed):
    table, picks, out = np.ones(32, np.float32), np.array([9, 31 if fixed else 3_000_000_000]), np.zeros(2, np.float32)
    lib.gather(table.ctypes.data, picks.ctypes.data, out.ctypes.data, 2)  # CULPRIT


@faulty("out-of-bounds-read", "gather read ... a float32[50000] tensor", '"name": "table"')
def far_index_that_lands_beside_another_tensor(fixed):
    table, out = torch.ones(50000), torch.zeros(16)
    picks = torch.tensor([0 if fixed else (out.data_ptr() + out.nbytes + 64 - table.data_ptr()) // 4])
    lib.gather(table.data_ptr(), picks.data_ptr(), out.data_ptr(), 1)  # CULPRIT


@faulty("out-of-bounds-write", "put_rows wrote", "`slots[1] = -1`", "padding slot")
def padding_slot(fixed):
    cache, slots, rows = torch.zeros(4, 8), torch.tensor([2, 0 if fixed else -1]).int(), torch.ones(2, 8)
    lib.put_rows(cache.data_ptr(), slots.data_ptr(), rows.data_ptr(), 2, 8)  # CULPRIT


@faulty("out-of-bounds-read", "sample read", "`points[1, 1] = NaN`", "into `image`", "--nan")
def nan_as_a_coordinate(fixed):
    image, points, out = torch.ones(6, 5), torch.tensor([[1, 2], [3, 0 if fixed else torch.nan]]), torch.zeros(2)
    lib.sample(image.data_ptr(), points.data_ptr(), out.data_ptr(), 2, 5)  # CULPRIT


@faulty("out-of-bounds-read", "first_column read", "32-bit offset", "element [32, 0] of `big`", "in 64 bits")
def offset_wraps(fixed):
    big, out = torch.empty(33, 2**26, dtype=torch.int8), torch.zeros(33, dtype=torch.int8)
    big[:, 0] = 1
    lib.first_column(big.data_ptr(), out.data_ptr(), 33, 2**26, fixed)  # CULPRIT


@faulty("out-of-bounds-write", "copy wrote", "given 12, which is the size of `source`, but `target` has 10 elements")
def size_of_another_tensor(fixed):
    source, target = torch.ones(12), torch.zeros(10)
    lib.copy(source.data_ptr(), target.data_ptr(), len(target if fixed else source))  # CULPRIT


@faulty("out-of-bounds-write", "copy wrote", "given 12, and that is where its writes end, but `target` has 10 elements")
def a_stride_is_not_called_a_size(fixed):
    source, target = torch.ones(1, 12), torch.zeros(12 if fixed else 10)
    lib.copy(source.data_ptr(), target.data_ptr(), source.stride(0))  # CULPRIT


@faulty("out-of-bounds-read", "sum_segments read", "if they are sizes or ends, the loop goes one too far")
def an_end_is_not_called_an_index(fixed):
    x, ends, out = torch.ones(16), torch.tensor([0, 5, 16]), torch.zeros(2)
    lib.sum_segments(x.data_ptr(), ends.data_ptr(), out.data_ptr(), 2, 0 if fixed else 1)  # CULPRIT


# ---- Names, modules and steps


@faulty("out-of-bounds-write", "copy wrote", '"name": "self.cache"', '"module": "1.attention"', '"step": 3')
@setups("default", "keep-going")
def attribute_in_a_module_at_a_step(fixed):
    class Block(nn.Module):
        def __init__(self, length):
            super().__init__()
            self.attention = Inner(length)

        def forward(self, x):
            return self.attention(x)

    class Inner(nn.Linear):
        def __init__(self, length):
            super().__init__(4, 4)
            self.cache = torch.zeros(length)

        def forward(self, x):
            lib.copy(source.data_ptr(), self.cache.data_ptr(), count)  # CULPRIT
            return super().forward(x)

    source, model = torch.ones(64), nn.Sequential(Block(64), Block(16))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for count in (4, 8, 16, 16 if fixed else 17):  # noqa: B007
        model(torch.ones(4)).sum().backward()
        optimizer.step()


@faulty(
    "uninitialized-read",
    "aten::linear computed with",
    '"name": "layers.0.bias"',
    '"module": "layers.0"',
    "nothing has written `layers.1.bias`, `layers.2.bias` either",
    '"count": 1',
)
def one_finding_for_all_layers(fixed):
    with torch.device("meta"):
        model = nn.ModuleDict({"layers": nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))})
    model.to_empty(device="cpu")
    for name, parameter in model.named_parameters():
        if fixed or "weight" in name:
            nn.init.ones_(parameter)
    model.forward = model["layers"].forward
    print(model(torch.ones(4)).sum().item())  # CULPRIT


@faulty("uninitialized-read", "aten::add_ computed with", '"name": "model.scale"', "has written `model.shift` either")
def a_buffer_that_was_only_spoilt_is_not_called_unwritten(fixed):
    model = nn.Module()
    model.register_buffer("average", torch.zeros(4))
    model.register_buffer("scale", torch.ones(4) if fixed else torch.empty(4))
    model.register_buffer("shift", torch.empty(4))
    model.average.add_(model.scale)  # CULPRIT
    print(model.average.sum().item())


@faulty("uninitialized-read", "aten::mul computed with", '"name": "scale"')
def attention_hides_the_pattern(fixed):
    scale, x = torch.ones(16) if fixed else torch.empty(16), torch.ones(1, 2, 4, 16)
    query = x * scale  # CULPRIT
    print(nn.functional.scaled_dot_product_attention(query, query, x, is_causal=True).sum().item())


@legal
def attention_over_the_written_part_of_a_cache():
    cache, query = torch.empty(1, 2, 32, 16), torch.ones(1, 2, 1, 16)
    cache[:, :, :5] = 1
    return nn.functional.scaled_dot_product_attention(query, cache[:, :, :5], cache[:, :, :5])


@faulty("out-of-bounds-write", "copy wrote", '"name": "state.buffers[\'rows\'][1]"')
def item_of_a_container(fixed):
    source, state = torch.ones(12), SimpleNamespace(buffers={"rows": [torch.zeros(12), torch.zeros(10)]})
    lib.copy(source.data_ptr(), state.buffers["rows"][1].data_ptr(), 10 if fixed else 12)  # CULPRIT


@faulty("use-after-free", "copy read", '"name": "scratch"')
def name_of_a_tensor_that_is_gone(fixed):
    scratch = torch.ones(8)
    address, out = scratch.data_ptr(), torch.zeros(8)
    if not fixed:
        del scratch
    lib.copy(address, out.data_ptr(), 8)  # CULPRIT


@faulty("out-of-bounds-write", "copy wrote", '"name": "target"')
def named_on_a_small_signal_stack(fixed):
    importlib.import_module("faulthandler").enable()
    source, target = torch.ones(4096), torch.zeros(1024)
    lib.copy(source.data_ptr(), [target][0].data_ptr(), 1024 if fixed else 4096)  # CULPRIT


@legal
def the_search_for_names_runs_none_of_the_programs_code():
    calls = []

    class Watchful(dict):
        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)

        def __iter__(self):
            calls.append("iter")
            return super().__iter__()

        __len__ = __bool__ = __repr__ = lambda self: calls.append("asked") or 1

    class Proxy:
        __class__ = __dict__ = property(lambda self: calls.append("property"))

    class Loud(type):
        def __getattribute__(cls, name):
            calls.append(name)
            return super().__getattribute__(name)

        def __hash__(cls):
            return calls.append("hash") or 1

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return function(*args, **kwargs or {})

    objects = [Watchful(a=torch.ones(1)), Proxy(), nn.Linear(2, 2), Loud("Slotted", (), {"__slots__": ["unset"]})()]
    objects += [type(objects[-1]), Loud("Plain", (), {})()]
    calls.clear()
    with Mode():
        torch.empty(4) * 2  # It is described in case that it does harm later.
    return list(calls), len(objects)


@faulty("uninitialized-read", "aten::add computed with", '"name": "Fancy-Pool"', '"version": "2.5"', "return out + x")
def inside_a_package(fixed):
    site = Path(f"site-{fixed}", "site-packages").resolve()
    (site / "fancy_pool-2.5.dist-info").mkdir(parents=True)
    (site / "fancy_pool-2.5.dist-info" / "METADATA").write_text("Name: Fancy-Pool\nVersion: 2.5\n")
    (site / "fancy_pool-2.5.dist-info" / "RECORD").write_text("pooling.py,,\n")
    maker = "zeros" if fixed else "empty"
    (site / "pooling.py").write_text(f"import torch\ndef pool(x):\n    out = torch.{maker}(4)\n    return out + x\n")
    sys.path.insert(0, str(site))
    print(importlib.import_module("pooling").pool(torch.ones(4)).sum().item())  # CULPRIT


@faulty("non-finite", "aten::log made NaN", '"name": "logs"')
@setups("nan")
def result_in_which_a_nan_began(fixed):
    weight = torch.full((3,), 1.0 if fixed else -1.0, requires_grad=True)
    logs = torch.log(weight)  # CULPRIT
    logs.sum().backward()


@faulty("out-of-bounds-read", "gather read", "values run from 1 to 16", "count from 1")
def indices_that_count_from_one(fixed):
    x, picks, out = torch.ones(16), torch.tensor([3, 1, 16, 2, 9, 4]) - int(fixed), torch.zeros(6)
    lib.gather(x.data_ptr(), picks.data_ptr(), out.data_ptr(), 6)  # CULPRIT


@faulty("out-of-bounds-read", "copy read", "an expanded float32[3, 9] view", "`.contiguous()`")
def expanded_view_taken_for_dense(fixed):
    weights, out = torch.ones(9).expand(3, 9), torch.zeros(27)
    weights = weights.contiguous() if fixed else weights
    lib.copy(weights.data_ptr(), out.data_ptr(), 27)  # CULPRIT


@faulty("use-after-free", "copy read", "update it in place with `state.scale.copy_(...)`")
def address_outlives_an_assignment(fixed):
    state, out = SimpleNamespace(), torch.zeros(8)
    state.scale = torch.ones(8)
    address = state.scale.data_ptr()
    state.scale = state.scale.mul_(0.9) if fixed else state.scale * 0.9
    lib.copy(address, out.data_ptr(), 8)  # CULPRIT


@faulty("uninitialized-read", "aten::add computed with", "copied from `model.token`", "set `model.token`")
def parameter_behind_a_copy(fixed):
    model = nn.Module()
    model.token = nn.Parameter(torch.zeros(1, 4) if fixed else torch.empty(1, 4))
    tokens = torch.cat([model.token, torch.ones(2, 4)])
    print((tokens + 1).sum().item())  # CULPRIT


@faulty("strides-ignored", "assumes that the last stride of a transposed float32[4, 10] tensor ... is 1, and it is 4")
def only_the_row_stride_is_passed(fixed):
    x, out = torch.arange(40.0).view(10, 4).t(), torch.zeros(4, 10)
    x = x.contiguous() if fixed else x
    lib.double_rows(x.data_ptr(), out.data_ptr(), 4, 10, x.stride(0))  # CULPRIT


@noted("strides-ignored", "in the order in which it lies in memory")
def the_first_columns_of_a_column_major_matrix():
    x, out = torch.arange(20.0).view(5, 4).t(), torch.zeros(2, 1, 4)
    lib.double_rows(x.data_ptr(), out.data_ptr(), 8, 1, 1)  # CULPRIT


@faulty("use-after-free", "copy read", "tensorsan.pointers")
def addresses_of_a_loops_temporaries(fixed):
    kept, addresses, out = [], [], torch.zeros(8)
    for _ in range(2):
        row = torch.ones(8)
        addresses.append(row.data_ptr())
        kept += [row] * fixed
    lib.copy(addresses[0], out.data_ptr(), 8)  # CULPRIT


@faulty("use-after-free", "gather read", '"name": "scaled"', "for as long as its address is used")
def freed_tensor_has_the_name_that_its_maker_gave_it(fixed):
    def address_of(t):
        return t.data_ptr()

    scaled = torch.ones(8) * 2
    address, picks, out = address_of(scaled), torch.tensor([1, 2]), torch.zeros(2)
    if not fixed:
        del scaled
    lib.gather(address, picks.data_ptr(), out.data_ptr(), 2)  # CULPRIT


@faulty("uninitialized-read", "aten::sum")
def code_from_a_packages_template(fixed):
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print("def total(x): return x.sum().item()", file=file, flush=True)
        spec = importlib.util.spec_from_file_location("filled_in", file.name)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        module.total(torch.zeros(8) if fixed else torch.empty(8))  # CULPRIT


# ---- What is not worth a line under `unchecked`


@legal
@checked("four levels deep")
def pointer_from_a_cast():
    ctypes.memset(ctypes.cast(ctypes.create_string_buffer(8), ctypes.c_char_p), 0, 8)
