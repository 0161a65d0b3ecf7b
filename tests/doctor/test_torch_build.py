import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from doctor.builders import build, install, wheel

WRONG = [("error", "wrong-torch-build")]
C10 = "#include <string>\nnamespace c10 { int check(const std::string&) { return 0; } int plain() { return 1; } }"
USES_STRING = """#include <string>
namespace c10 { int check(const std::string&); }
int f(const std::string& s) { return c10::check(s); }"""
USES_PLAIN = "namespace c10 { int plain(); } int f() { return c10::plain(); }"
USES_GONE = "namespace c10 { int gone(long); } int f() { return c10::gone(1); }"


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """Stand-ins for the libraries that extensions link."""
    folder = tmp_path_factory.mktemp("linked")
    build(folder / "libc10.so", C10)
    for name in ("libcudart.so.98", "libcudart.so.99"):
        build(folder / name, "", f"-Wl,-soname,{name}")
    build(folder / "libc10_cuda.so", "", folder / "libcudart.so.99")
    return folder


@pytest.fixture
def site(tmp_path, linked):
    install(tmp_path / "site", "torch", "2.5.0+cpu", {"torch/lib/libc10.so": linked / "libc10.so"})
    return tmp_path / "site"


@pytest.fixture
def extension(tmp_path, linked):
    return lambda source, *flags, name="_C.so": build(tmp_path / name, source, f"-L{linked}", "-lc10", *flags)


def test_missing_symbol(doctor, site, extension):
    install(site, "vision", "0.24", {"vision/_C.so": extension(USES_GONE)}, requires="torch (==2.9.1)")
    result = doctor(site)
    assert (result.code, result.verdicts) == (66, WRONG)
    assert result.findings[0]["symbol"] == "_ZN3c104goneEl"
    assert result.findings[0]["libraries"] == [str(site / "vision/_C.so"), str(site / "torch/lib/libc10.so")]
    for words in ("vision 0.24", "torch 2.5.0+cpu", "c10::gone(long)", "undefined symbol", "torch==2.9.1"):
        assert words in result.text


def test_a_healthy_environment_gets_a_summary(doctor, site, extension):
    install(site, "vision", "0.20", {"vision/_C.so": extension(USES_STRING)}, requires="torch==2.5.0")
    result = doctor(site)
    assert (result.code, result.findings, result.unchecked) == (0, [], {})
    assert result.text.splitlines() == [
        "torch 2.5.0+cpu  CPU build, C++11 ABI",
        "vision 0.20      for CPU, torch==2.5.0, C++11 ABI",
        "                 extensions: _C",
        "",
        "tensorsan: no findings; read 2 native libraries from 2 packages",
    ]


def test_other_abi(doctor, site, extension):
    result = doctor(site, extension(USES_STRING, "-D_GLIBCXX_USE_CXX11_ABI=0"))
    assert result.verdicts == WRONG
    assert "other C++ ABI" in result.findings[0]["message"]
    assert "-D_GLIBCXX_USE_CXX11_ABI=1" in result.findings[0]["help"]


def test_weak_imports_are_normal(doctor, site, extension):
    source = "namespace c10 { __attribute__((weak)) int hook(); } int f() { return c10::hook ? c10::hook() : 0; }"
    assert doctor(site, extension(source)).findings == []


def test_a_dependency_may_define_symbols_in_torchs_namespace(doctor, site, extension, tmp_path):
    helper = build(tmp_path / "libhelper.so", "namespace c10 { int gone(long) { return 0; } }")
    library = extension(USES_GONE, f"-L{tmp_path}", "-lhelper", "-Wl,-rpath,$ORIGIN")
    assert doctor(site, library, helper).findings == doctor(site, library).findings == []


def test_a_dependency_may_come_from_the_library_path(doctor, site, extension, tmp_path, monkeypatch):
    build(tmp_path / "elsewhere/libhelper.so", "namespace c10 { int gone(long) { return 0; } }")
    library = extension(USES_GONE, f"-L{tmp_path}/elsewhere", "-lhelper")
    assert doctor(site, library).verdicts == WRONG
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "elsewhere"), prepend=":")
    assert doctor(site, library).findings == []


def test_a_gpu_part_that_may_be_optional(doctor, site, extension):
    cpu = extension(USES_PLAIN).read_bytes()
    install(site, "kit", "1", {"kit/_host.so": cpu, "kit/_device.so": extension(USES_PLAIN, "-lc10_cuda")})
    result = doctor(site)
    assert (result.code, result.verdicts) == (0, [("note", "wrong-torch-build")])


def test_cuda_extension_beside_cpu_torch(doctor, site, extension):
    install(site, "vision", "0.24", {"vision/_C.so": extension(USES_PLAIN, "-lc10_cuda")})
    result = doctor(site)
    assert result.verdicts == WRONG
    assert "needs a CUDA build of torch, but torch 2.5.0+cpu is a CPU build" in result.text


def test_other_cuda_version(doctor, linked, extension, tmp_path):
    files = {f"torch/lib/{name}": linked / name for name in ("libc10.so", "libc10_cuda.so")}
    torch = wheel(tmp_path, "torch", "2.5.0", files)
    assert doctor(torch, extension(USES_PLAIN, linked / "libcudart.so.99")).findings == []
    old = extension(USES_PLAIN, linked / "libcudart.so.98")
    missing = doctor(torch, old)
    assert missing.verdicts == [("note", "wrong-torch-build")] and "none of the usual places" in missing.text
    assert doctor(torch, old, linked / "libcudart.so.98").verdicts == [("note", "wrong-torch-build")]


def test_a_package_with_a_build_for_each_torch(doctor, site, extension):
    files = {"kit/ops_24.so": extension(USES_GONE, name="a.so"), "kit/ops_25.so": extension(USES_PLAIN, name="b.so")}
    install(site, "kit", "1", files)
    assert doctor(site).verdicts == [("note", "wrong-torch-build")]


def test_each_environment_is_judged_by_its_own_torch(doctor, site, extension, tmp_path):
    old = build(tmp_path / "libc10.so", "namespace c10 { int gone(long) { return 0; } }")
    install(tmp_path / "old", "torch", "1.0", {"torch/lib/libc10.so": old})
    install(tmp_path / "old", "kit", "1", {"kit/_C.so": extension(USES_GONE)})
    assert doctor(site, tmp_path / "old").findings == []


def test_without_a_readable_torch_nothing_is_guessed(doctor, site, extension, tmp_path):
    build(tmp_path / "libtorch_cpu.so", "")
    library = extension(USES_GONE, f"-L{tmp_path}", "-ltorch_cpu")
    (site / "torch/lib/libtorch_cpu.so").write_bytes(b"\x7fELF")
    for result in (doctor(library), doctor(site, library)):
        assert result.findings == []
        assert "whether _C.so fits torch" in result.unchecked


def test_the_real_torch_agrees(doctor, tmp_path):
    home = Path(importlib.util.find_spec("torch").origin).parent
    flags = (f"-L{home / 'lib'}", "-lc10", f"-Wl,-rpath,{home / 'lib'}")
    good = build(
        tmp_path / "good.so", "namespace c10 { void* alloc_cpu(unsigned long); } auto f = c10::alloc_cpu;", *flags
    )
    bad = build(tmp_path / "bad.so", USES_GONE, *flags)
    load = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(good)!r}); ctypes.CDLL({str(bad)!r})"]
    assert "bad.so: undefined symbol: _ZN3c104goneEl" in subprocess.run(load, capture_output=True, text=True).stderr
    (finding,) = doctor(home, good, bad).findings
    assert (finding["symbol"], finding["libraries"][0]) == ("_ZN3c104goneEl", str(bad))
