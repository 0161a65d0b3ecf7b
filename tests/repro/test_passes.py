"""Each pass alone. A Python function stands for the fault."""

import math
from dataclasses import replace

import pytest
import torch

from tensorsan.events import Route
from tensorsan.repro import passes, privacy
from tensorsan.repro.buffers import Buffer, with_layout
from tensorsan.repro.code import Call, Code
from tensorsan.repro.cutting import cut_dimensions
from tensorsan.repro.program import Statement, Variable
from tensorsan.repro.render import Style, render
from tensorsan.repro.search import OutOfTime, Search


def call(*args, route=None, **kwargs):
    inputs = {id(arg): Statement(arg, (Variable("x"),)) for arg in args if isinstance(arg, Buffer)}
    args = tuple(inputs[id(arg)].targets[0] if id(arg) in inputs else arg for arg in args)
    return (*inputs.values(), Statement(Call(Code("f"), args, tuple(kwargs.items())), route=route))


def vector(dtype, values):
    return Buffer.dense(dtype, (len(values),), values=dict(enumerate(values)))


def shrunk(program, fault, *steps, kind="index-out-of-range"):
    def has_fault(candidate):
        results = []
        try:
            exec(render(candidate, Style()).text, {"f": lambda *a, **k: results.append(fault(*a, **k))})
        except (TypeError, ValueError, IndexError, RuntimeError):
            return False
        return any(results)

    assert has_fault(program)
    search = Search(program, kind, has_fault, math.inf)
    for step in steps:
        step(search)
    return search.best


def body(program):
    return render(program, Style()).text.partition("\n\n")[2].splitlines()


def kept(program, best):
    return privacy.kept_values(program, best, render(best, Style()))


def anonymized(program, fault):
    best = shrunk(program, fault, *passes.PASSES.values())
    return "\n".join(body(best)), kept(program, best)


def test_drop_statements():
    program = (*call(vector("int64", [1])), *call(vector("int64", [7])), *call(vector("int64", [2])))
    assert body(shrunk(program, lambda x: x[0] == 7, passes.drop_statements)) == ["x = torch.tensor([7])", "f(x)"]


def test_drop_arguments():
    program = call(1, vector("int64", [1]), 3, a=1, b=2)
    assert body(shrunk(program, lambda n, *rest, b, a=0: True, passes.drop_arguments)) == ["f(1, b=2)"]


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        (lambda x: True, "x = torch.zeros(3)"),
        (lambda x: x.all(), "x = torch.ones(3)"),
        (lambda x: x[0] != x[1], "x = torch.arange(3.0)"),
        (lambda x: x.min() < 0, "x = torch.randn(3)"),
    ],
)
def test_replace_data(fault, line):
    program = call(vector("float32", [0.3, -0.7, 0.9]))
    assert line in body(shrunk(program, fault, passes.replace_data, kind="strides-ignored"))


def test_data_is_not_replaced_by_another_bad_index():
    program = call(vector("float32", [0, math.nan, 0.25]))
    best = shrunk(program, lambda x: x[0] >= 1 or x.isnan().any(), passes.replace_data, passes.isolate_values)
    assert body(best)[0] == 'x = torch.tensor([0.0, float("nan"), 0.0])'


def test_isolate_values_that_are_not_the_extremes():
    program = call(vector("int64", range(1, 5001)))
    best = shrunk(program, lambda x: 77 in x and 4000 in x, passes.isolate_values)
    assert body(best)[1:3] == ["x[76] = 77", "x[3999] = 4000"]


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        (lambda x: True, "x = torch.zeros(4, 3)"),
        (lambda x: not x.is_contiguous(), "x = torch.zeros(3, 4).t()"),
        (lambda x: x.stride(1) > 4, "x = torch.zeros(4, 5)[:3, :4].t()"),
    ],
)
def test_simplify_layouts(fault, line):
    program = call(with_layout("float32", (4, 3), (1, 100), 210, 5000))
    assert body(shrunk(program, fault, passes.simplify_layouts))[0] == line


def test_cut_dimensions_together():
    index = replace(Buffer.dense("int64", (900,)), values={612: 700})
    program = call(Buffer.dense("float32", (700, 64)), index, Buffer.dense("float32", (900, 64)), 700 * 64)

    def fault(table, index, rows, total):
        return rows.shape == (len(index), table.shape[1]) and total == table.numel() and index.max() >= len(table)

    tensors = ["x = torch.zeros(2, 2)", "y = torch.tensor([0, 2])", "z = torch.zeros(2, 2)"]
    assert body(shrunk(program, fault, cut_dimensions, cut_dimensions)) == [*tensors, "f(x, y, z, 4)"]


def test_no_cut_that_a_raw_pointer_is_not_told_of():
    program = call(Buffer.dense("float32", (100,)), route=Route.CTYPES)
    assert shrunk(program, lambda x: len(x) < 101, cut_dimensions, kind="out-of-bounds-read") == program


def test_private_values_go_or_are_listed():
    program = call(vector("float32", [0.375, 5.5]), "secret", "mode", 0.123, 1e9)

    def fault(x, name, mode, small, large):
        return x[0] == torch.tensor(0.375) and x[1] > 3 and mode == "mode" and large > 1e8

    best = shrunk(program, fault, passes.round_numbers, passes.blank_strings)
    assert body(best) == ["x = torch.tensor([0.375, 4.0])", 'f(x, "", "mode", 1.0, 536870912.0)']
    assert kept(program, best) == ['the string "mode"', "the value 0.375"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("needs", ["one", "all", "constant"])
def test_integers_of_every_dtype_go(dtype, needs):
    top = torch.iinfo(getattr(torch, dtype)).max
    secrets = [top - 3] * 12 if needs == "constant" else [top - 3 * step for step in range(1, 13)]
    data = Buffer.dense(dtype, (12,), fill=secrets[0]) if needs == "constant" else vector(dtype, secrets)
    text, listed = anonymized(call(data), lambda x: (max if needs == "one" else min)(x.tolist()) > top // 2)
    assert not listed and not any(str(secret)[:15] in text for secret in secrets), text


@pytest.mark.parametrize(
    ("argument", "fault"),
    [
        (73194826, lambda n: n > 1000),
        (-73194826, lambda n: n < -1000),
        (73194826 * 10**30, lambda n: n > 10**30),
        ([5, 73194826], lambda ids: ids[1] > 1000),
        ([7, 3, 1, 9, 4, 8, 2, 6], lambda digits: len(digits) == 8),
        ([73194826 + n for n in range(500)], lambda ids: len(ids) == 500 and min(ids) > 1000),
        ({73194826: 1, "user7319": 2}, lambda table: len(table) == 2),
        (slice(73194826, None), lambda part: part.start > 1000),
        (b"7319" + (73194826).to_bytes(8, "little"), lambda raw: int.from_bytes(raw[4:], "little") >> 26 == 1),
    ],
    ids=["int", "negative", "huge", "pair", "digits", "list", "keys", "slice", "bytes"],
)
def test_integers_among_the_arguments_go(argument, fault):
    text, listed = anonymized(call(argument), fault)
    assert not listed and not any(part in text for part in ("7319", "7, 3, 1", "J", "xdd", "\\\\")), text


def test_an_id_stays_equal_to_itself():
    text, listed = anonymized(call(vector("int64", [73194826, 5]), 73194826), lambda x, n: 1000 < n == x[0])
    assert not listed and "7319" not in text


def test_a_bad_id_becomes_the_first_bad_one():
    program = call(Buffer.dense("float32", (50257,)), vector("int64", [31337, 73194826]))
    text, listed = anonymized(program, lambda table, ids: ids.max() >= len(table))
    assert (text, listed) == ("x = torch.zeros(2)\ny = torch.tensor([0, 2])\nf(x, y)", [])


def test_integers_that_the_fault_needs_are_listed():
    program = call(vector("int32", [4242, 9191]), 777, {123456: 0}, b"\x07\x09")

    def fault(x, n, table, raw):
        return (x[0], n, raw[0]) == (4242, 777, 7) and 123456 in table

    text, listed = anonymized(program, fault)
    assert "9191" not in text
    assert listed == [r'the string b"\x07\x00"', "the value 4242", "the value 777", "the value 123456"]


def test_time_runs_out():
    search = Search(call(1), "lost-write", lambda program: True, deadline=0)
    with pytest.raises(OutOfTime):
        passes.drop_arguments(search)
    assert body(search.best) == ["f(1)"]
