"""Each verdict is checked against what the loader really does with the same libraries."""

import shutil
import subprocess
import sys

import pytest
from doctor.builders import CUB, GUARD, HIDE, build, install, runtime, venv

CLASH = "library-clash"


def second_returns(function, first, second, mode="RTLD_LOCAL"):
    program = (
        f"from ctypes import *; a, b = CDLL({str(first)!r}, {mode}), CDLL({str(second)!r});"
        f"hasattr(a, {function!r}) and a.{function}(); print(b.{function}())"
    )
    return int(subprocess.check_output([sys.executable, "-S", "-c", program]))


def test_split_guard_names_packages_symbol_and_remedies(doctor, cub, tmp_path):
    assert second_returns("devices", cub.whole, cub.split) == second_returns("devices", cub.split, cub.whole) == 0
    site = venv(tmp_path)
    install(site, "meshkit", "1.2", {"meshkit/_C.so": cub.whole})
    install(site, "maskkit", "0.13.0", {"maskkit/_C.so": cub.split})
    result = doctor(tmp_path)
    assert (result.code, result.verdicts) == (66, [("error", CLASH)])
    assert result.findings[0]["symbol"] == GUARD
    assert sorted(result.findings[0]["libraries"]) == [str(site / "maskkit/_C.so"), str(site / "meshkit/_C.so")]
    for words in ("meshkit 1.2", "maskkit 0.13.0", "cub::Devices()::once", "another version", "-fno-gnu-unique"):
        assert words in result.text


def test_two_split_guards_clash(doctor, cub, tmp_path):
    other = shutil.copy(cub.split, tmp_path / "libother.so")
    assert second_returns("devices", cub.split, other) == 0
    assert doctor(cub.split, other).verdicts == [("error", CLASH)]


def test_lone_split_guard_and_whole_statics_are_normal(doctor, cub, tmp_path):
    other = shutil.copy(cub.whole, tmp_path / "libother.so")
    assert second_returns("devices", cub.whole, other) == 1
    assert doctor(cub.whole, other).findings == doctor(cub.split).findings == []


@pytest.mark.parametrize(
    ("flag", "verdicts"),
    [
        ("-fvisibility=hidden", []),
        ("-Dcub=wrapped", []),
        ("-fno-gnu-unique", [("note", CLASH)]),
        ("-Wl,-Bsymbolic", [("error", CLASH)]),
    ],
)
def test_flags_that_help_and_one_that_does_not(doctor, cub, tmp_path, flag, verdicts):
    source = CUB.replace('extern "C"', 'extern "C" __attribute__((visibility("default")))')
    rebuilt = build(tmp_path / "librebuilt.so", source, HIDE, flag)
    result = doctor(cub.whole, rebuilt)
    assert result.verdicts == verdicts
    assert (result.code == 0) == (second_returns("devices", cub.whole, rebuilt) == 1)


def test_weak_guard_is_a_warning_between_linked_libraries(doctor, tmp_path):
    base = build(tmp_path / "libbase.so", CUB, "-fno-gnu-unique")
    top = build(tmp_path / "libtop.so", CUB, HIDE, "-fno-gnu-unique", f"-L{tmp_path}", "-lbase")
    assert doctor(base, top).verdicts == [("warning", CLASH)]


def test_alternative_builds_in_one_package_are_a_note(doctor, cub, tmp_path):
    install(tmp_path / "a", "kit", "1", {"kit/libkit_cuda118.so": cub.split, "kit/libkit_cuda121.so": cub.split})
    install(tmp_path / "b", "kit", "1", {"kit/libsort.so": cub.whole, "kit/libmask.so": cub.split})
    assert doctor(tmp_path / "a").verdicts == [("note", CLASH)]
    assert doctor(tmp_path / "b").verdicts == [("error", CLASH)]


@pytest.mark.parametrize(("second", "severity"), [("build/lib/mesh", "note"), ("mask", "error")])
def test_a_build_trees_copy_is_no_second_module(doctor, cub, tmp_path, second, severity):
    for folder in ("mesh", second):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(cub.split, tmp_path / folder / "_C.cpython-311-x86_64-linux-gnu.so")
    assert doctor(tmp_path).verdicts == [(severity, CLASH)]


def test_two_versions_of_one_package_never_meet(doctor, cub, tmp_path):
    install(tmp_path / "a", "kit", "1", {"kit/libsort.so": cub.whole})
    install(tmp_path / "b", "kit", "2", {"kit/libmask.so": cub.split})
    assert doctor(tmp_path).findings == []


GLOBAL_IMPORT = b"import sys, os\nsys.setdlopenflags(sys.getdlopenflags() | os.RTLD_GLOBAL)\n"


def two_packages(folder, loader, *flags):
    host = build(folder / "host.so", runtime("llvm", 1, "host"))
    victim = build(folder / "victim.so", runtime("llvm", 2), "-fno-inline", *flags)
    install(folder / "site", "flow-cpu", "2.21", {"flow/libflow.so": host, "flow/__init__.py": loader})
    install(folder / "site", "tiles", "3.8", {"tiles/libtiles.so": victim})
    return host, victim


def test_globally_loaded_llvm_takes_anothers_calls(doctor, tmp_path):
    assert second_returns("use", *two_packages(tmp_path, GLOBAL_IMPORT), "RTLD_GLOBAL") == 1
    result = doctor(tmp_path / "site")
    assert (result.code, result.verdicts) == (0, [("note", CLASH)])  # The program may import only one, or in order.
    assert result.findings[0]["symbol"] == "_ZN4llvm7versionEv"
    for words in ("flow-cpu 2.21", "tiles 3.8", "LLVM", "llvm::version()", "import tiles before flow,", "exclude-libs"):
        assert words in result.text


def test_two_llvms_that_load_locally_are_a_note(doctor, tmp_path):
    assert second_returns("use", *two_packages(tmp_path, b"# sys.setdlopenflags(os.RTLD_GLOBAL)\n")) == 2
    result = doctor(tmp_path / "site")
    assert (result.code, result.verdicts) == (0, [("note", CLASH)])


def test_a_library_that_binds_its_own_calls_loses_none(doctor, tmp_path):
    libraries = two_packages(tmp_path, GLOBAL_IMPORT, "-Wl,-Bsymbolic-functions")
    assert second_returns("use", *libraries, "RTLD_GLOBAL") == 2
    assert doctor(tmp_path / "site").code == 0


def test_symbol_versions_keep_two_copies_apart(doctor, tmp_path):
    libraries = []
    for number in (1, 2):
        (script := tmp_path / "versions").write_text(f"LLVM_{number} {{ global: *; }};")
        source = runtime("llvm", number, f"use{number}")
        libraries.append(build(tmp_path / f"lib{number}.so", source, f"-Wl,--version-script={script}"))
    assert second_returns("use2", *libraries, "RTLD_GLOBAL") == 2
    assert doctor(*libraries).findings == []


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("libgomp.so.1", "libiomp5.so", "separate OpenMP runtimes"),
        ("libomp-a34b3233.so", "libiomp5.so", "OMP: Error #15"),
        ("libgomp.so.1", "libgomp-a34b3233.so.1.0.0", None),
        ("libcudnn.so.8", "libcudnn.so.9", "different major versions of libcudnn"),
        ("libcudart.so.12", "libcudart.faf08d9a.so.13", "different major versions of libcudart"),
        ("libcudart.so.13", "libcudart.faf08d9a.so.13", None),
    ],
)
def test_duplicate_runtimes_are_notes(doctor, cub, tmp_path, first, second, words):
    install(tmp_path, "one", "1", {f"one/{first}": cub.whole})
    install(tmp_path, "two", "2", {f"two/{second}": cub.whole})
    result = doctor(tmp_path)
    assert (result.code, result.verdicts) == (0, [("note", CLASH)] if words else [])
    assert words is None or words in result.text


def test_a_static_openmp_runtime_is_known_by_its_symbols(doctor, tmp_path):
    build(tmp_path / "libmesh.so", 'extern "C" void __kmpc_fork_call() {}')
    build(tmp_path / "libsolve.so", 'extern "C" void GOMP_parallel() {}')
    assert doctor(tmp_path).verdicts == [("note", CLASH)]
