"""A Llama from transformers ends with the same weights as without tensorsan, and with no finding."""

import socket
from pathlib import Path

from support import programs

LLAMA = Path(__file__).with_name("llama.py")


def assert_quiet(run):
    assert (run.code, run.report["findings"]) == (0, []), run.err
    assert "tensorsan's" not in run.unchecked


def torchrun():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"


def test_sharded_with_clipping(tmp_path):
    plain = programs.plain(tmp_path, *torchrun(), LLAMA, "sharded", GLOO_SOCKET_IFNAME="lo")
    run = programs.sanitized(tmp_path, *torchrun(), LLAMA, "sharded", GLOO_SOCKET_IFNAME="lo")
    assert_quiet(run)
    assert plain.out.startswith("weights"), plain.err
    assert run.out == plain.out


def test_compiled_with_a_cold_and_a_warm_cache(tmp_path):
    # The second setting spares Inductor its trial builds for each vector instruction set.
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "kernels"), "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    cold, warm = (programs.sanitized(tmp_path, LLAMA, "compiled", **cache) for _ in range(2))
    assert_quiet(cold)
    assert_quiet(warm)
    assert "cache hits: 0" in cold.err
    assert "cache hits: 3" in warm.err
    assert cold.out == warm.out == programs.plain(tmp_path, LLAMA, "compiled", **cache).out != ""
