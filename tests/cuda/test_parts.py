"""The parts that need no CUDA at run time: the shipped PTX, the order of streams, and the statistics."""

import random
import subprocess

import ptx
import pytest
from cuda_harness import HERE

from tensorsan.watch.cuda import statistics

SHIPPED = ptx.PACKAGE / "watch" / "cuda" / "kernels.ptx"


def test_the_ptx_was_made_from_the_current_source():
    assert SHIPPED.read_text().startswith(ptx.heading()), "run `make cuda-ptx`"


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_ptxas_accepts_the_ptx(architecture, tmp_path):
    subprocess.run(
        ["ptxas", "--warning-as-error", f"-arch={architecture}", SHIPPED, "-o", tmp_path / "out"], check=True
    )
    assert b"tensorsan_scan" in (tmp_path / "out").read_bytes()


def test_the_driver_declarations_agree_with_cuda_h(tmp_path):
    command = ["nvcc", "-std=c++17", "-c", f"-I{ptx.SOURCE.parent}", HERE / "checks" / "driver_check.cpp"]
    subprocess.run([*command, "-o", tmp_path / "out.o"], check=True)


def test_vector_clocks_agree_with_a_graph_of_dependencies(tmp_path):
    sources = [HERE / "checks" / "order_check.cpp", ptx.SOURCE.with_name("order.cpp")]
    subprocess.run(["g++", "-std=c++17", f"-I{ptx.SOURCE.parent}", *sources, "-o", tmp_path / "check"], check=True)
    done = subprocess.run([tmp_path / "check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert min(map(int, done.stdout.split())) > 1000  # Each answer came up often.


@pytest.mark.parametrize("seed", range(20))
def test_a_corrected_snapshot_still_tiles_its_segment(seed):
    chance, blocks, guarded, address = random.Random(seed), [], {}, 1 << 40
    for _ in range(12):
        requested, zone = chance.randint(1, 5000), chance.choice([0, 4096])
        size = -(-requested // 512) * 512 + 2 * zone
        blocks.append({"address": address, "size": size, "requested_size": size, "state": "active_allocated"})
        guarded[address] = (address + zone, requested, chance.random() < 0.7)
        address += size
    total = address - (1 << 40)
    segment = {"blocks": blocks, "allocated_size": total, "active_size": total, "requested_size": total}
    statistics.correct_segment(segment, guarded)

    ends = [block["address"] + block["size"] for block in segment["blocks"]]
    assert [block["address"] for block in segment["blocks"]] == [1 << 40, *ends[:-1]] and ends[-1] == address
    active = [block for block in segment["blocks"] if block["state"] != "inactive"]
    assert [(b["address"], b["requested_size"]) for b in active] == [g[:2] for g in guarded.values() if g[2]]
    assert segment["allocated_size"] == sum(block["size"] for block in active)
    assert segment["requested_size"] == sum(block["requested_size"] for block in active)
