"""The kernel's line for damage that no hardware fault has shown, and whom glibc's abort is blamed on."""

import linecache
import platform

import pytest
from support.programs import sanitized, write

pytestmark = pytest.mark.xdist_group("native lines")

# Each call that is reported ends in the name of its store in support/native/, or in `none`.
PROGRAM = """
    import os, torch
    from support import own_memory

    lib, ops = own_memory.scratch(), own_memory.loaded()
    x, shared = torch.zeros(5), torch.zeros(64).share_memory_()
    lib.border(x.data_ptr(), 5)  # border
    lib.in_parallel(x.data_ptr(), 7)  # in_parallel
    lib.put(x.data_ptr(), -3)  # put
    lib.only_once(x.data_ptr(), 5)  # none
    ops.fill_(x, [5, 1], value=3)  # fill_
    ops.ramp(5, 6)  # ramp
    ops.in_temporary(5, 5)  # in_temporary

    table = torch.ones(4, 8)
    ops.fill_(table[1], [8, 2], value=3)  # fill_
    lib.in_parallel(table[:, 0].data_ptr(), 4)  # in_parallel
    other = torch.ones(16)
    lib.after_rewrite(other[:8].data_ptr(), 8)  # after_rewrite
    for step in range(20):
        ops.fill_(shared[:8], [8, step == 19], value=3)  # fill_

    ops.normalized(torch.ones(4), False)  # normalized
    ops.negated(torch.ones(4), False)  # negated
    ops.negated(torch.ones(4), True), ops.negated(torch.ones(4), True), [torch.ones(2).neg_() for _ in range(3)]
    ops.negated(torch.ones(5), False)  # negated

    lib.scan(100, 0, 109)  # scan
    lib.scan(100, -2, 100)  # scan
    lib.clear(10, 44)  # clear
    lib.in_rows(50, 40)  # in_rows
    lib.with_worker(11)  # scan
    lib.put(lib.make(10), 10)  # put
    ops.histogram(torch.tensor([0, 10]), 10)  # histogram

    counter = torch.zeros(5)
    lib.logged(counter.data_ptr(), 5, 1)  # logged
    print(counter[0].item())
"""
STORES = {n: line.rpartition("# ")[2] for n, line in enumerate(PROGRAM.strip().splitlines(), 1) if "  # " in line}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    return sanitized(folder, "--keep-going", write(folder, PROGRAM))


def store_of(finding):
    native = finding.get("native") or {}
    source = linecache.getline(native.get("file", ""), native.get("line", 0))
    return source.partition("STORE ")[2].strip(" */\n") or source or "none"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs single steps")
def test_each_finding_has_the_line_of_its_store(run):
    assert {finding["culprit"]["line"]: store_of(finding) for finding in run.report["findings"]} == STORES, run.err


def test_the_repeat_has_no_effect(run):
    assert run.out == "called\n1.0\n"


def test_a_call_that_only_notices_damage_is_not_blamed(tmp_path):
    program = """
        from support import own_memory

        lib = own_memory.scratch()
        block = lib.duplicate()
        lib.spoil(block)
        lib.grow(block)
    """
    run = sanitized(tmp_path, write(tmp_path, program))
    (finding,) = run.report["findings"]
    assert (run.code, finding["kind"], finding.get("culprit")) == (66, "out-of-bounds-write", None)
    assert [step["frame"]["source"] for step in finding["story"]] == ["lib.spoil(block)", "lib.grow(block)"]
    assert "glibc noticed the damage here" in run.err


def test_a_size_field_is_mended_so_that_the_program_can_go_on(tmp_path):
    program = """
        from support import own_memory

        own_memory.scratch().underrun_behind_a_free_chunk()
        print(len([bytes(50000 + size) for size in range(100)]))
    """
    run = sanitized(tmp_path, "--keep-going", write(tmp_path, program))
    assert (run.out, run.places) == ("100\n", [("out-of-bounds-write", 3)]), run.err
