import shutil
import subprocess

import pytest
from doctor.builders import MACHINE_CODE, ONE_FAMILY, ONE_GPU, PTX, container, driver, install, with_gpu_code

from tensorsan.libraries import fatbin, gpus

MISSING = "missing-gpu-code"
GPUS = [70, 75, 80, 86, 89, 90, 100, 103, 120]


def served(doctor, library):
    result = doctor(library, "--gpu", ",".join(f"sm_{gpu}" for gpu in GPUS))
    assert set(result.verdicts) <= {("error", MISSING)}
    return [gpu for gpu in GPUS if f"an sm_{gpu} GPU" not in result.text]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ((MACHINE_CODE, 70, 0), [70, 75]),
        ((MACHINE_CODE, 86, 0x2011), [86, 89]),
        ((PTX, 86, 0), [86, 89, 90, 100, 103, 120]),
        ((MACHINE_CODE, 100, ONE_GPU), [100]),
        ((PTX, 90, ONE_GPU), [90]),
        ((MACHINE_CODE, 100, ONE_FAMILY), [100, 103]),
        ((PTX, 100, ONE_FAMILY), [100, 103]),
    ],
)
def test_which_gpus_an_entry_serves(doctor, tmp_path, entry, expected):
    assert served(doctor, with_gpu_code(tmp_path / "libk.so", container(entry))) == expected


@pytest.mark.parametrize(
    ("table", "unified"), [("DEVICE_REQUIREMENT", False), ("DEVICE_REQUIREMENT_POST_JETSON_SBSA_UNIFICATION", True)]
)
def test_machine_code_against_torchs_table(table, unified):
    torch = pytest.importorskip("torch")
    if not (needs := getattr(torch.cuda, table, None)):
        pytest.skip("this torch has no such table")
    pairs = [(arch, gpu) for arch in needs for gpu in needs if (arch, gpu) != (110, 101)]  # Only torch 2.13 denies it.
    assert [(a, g) for a, g in pairs if fatbin.Code(False, a).runs_on(g, unified) != (g in needs[a])] == []


@pytest.mark.parametrize(("machine", "severity"), [(62, "error"), (183, "note")], ids=["x86-64", "aarch64"])
def test_desktop_code_on_a_jetson(doctor, tmp_path, machine, severity):
    library = with_gpu_code(tmp_path / "libk.so", container((MACHINE_CODE, 80, 0)))
    data = library.read_bytes()
    library.write_bytes(data[:18] + machine.to_bytes(2, "little") + data[20:])
    assert doctor(library, "--gpu", "sm_87").verdicts == [(severity, MISSING)]
    assert doctor(with_gpu_code(library, container((PTX, 80, 0))), "--gpu", "sm_87").verdicts == []


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_what_nvcc_really_writes(doctor, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int* p) { *p = 1; }")
    codes = ["-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]"]
    subprocess.run(["nvcc", "-fatbin", "k.cu", "-o", "k.fatbin", *codes], cwd=tmp_path, check=True)
    assert served(doctor, with_gpu_code(tmp_path / "libk.so", (tmp_path / "k.fatbin").read_bytes())) == [75, 90]


def test_a_library_is_judged_as_a_whole(doctor, tmp_path):
    general, special = container((MACHINE_CODE, 80, 0)), container((MACHINE_CODE, 90, ONE_GPU))
    library = with_gpu_code(tmp_path / "libk.so", special + bytes(40) + general + general)
    assert doctor(library, "--gpu", "8.6").findings == []
    partly = doctor(library, "--gpu", "sm_90")
    assert (partly.code, partly.verdicts) == (0, [("note", MISSING)])
    assert "only 1 of its 3" in partly.text
    result = doctor(library, "--gpu", "sm_120")
    assert (result.code, result.findings[0]["libraries"]) == (66, [str(library)])
    for words in ("it has sm_80, sm_90a", "no kernel image is available", "TORCH_CUDA_ARCH_LIST=12.0"):
        assert words in result.text


@pytest.mark.parametrize(
    ("old", "new", "verdicts"),
    [
        ("libkit_cuda118.so", "libkit_cuda128.so", [("note", MISSING)]),
        ("libsort.so", "libmask.so", [("note", MISSING)]),
        ("libcufft.so.12", "libmask.so", []),
    ],
)
def test_packages_that_choose_their_code_as_they_run(doctor, tmp_path, old, new, verdicts):
    files = {
        f"kit/{name}": with_gpu_code(tmp_path / name, container((MACHINE_CODE, arch, 0)))
        for name, arch in ((old, 75), (new, 120))
    }
    install(tmp_path / "site", "kit", "1", files)
    result = doctor(tmp_path / "site", "--gpu", "sm_120")
    assert result.verdicts == verdicts
    assert bool(result.unchecked) == (not verdicts)


def test_nvidias_libraries_for_newer_gpus_share_a_note(doctor, tmp_path):
    for name in ("libcublas.so.13", "libnccl.so.2"):
        library = with_gpu_code(tmp_path / name, container((MACHINE_CODE, 75, 0)))
    assert doctor(tmp_path, "--gpu", "sm_70").verdicts == [("note", MISSING)]
    assert doctor(library, "--gpu", "sm_70").verdicts == [("error", MISSING)]


def test_damaged_gpu_code_is_unchecked(doctor, tmp_path):
    library = with_gpu_code(tmp_path / "libk.so", container((MACHINE_CODE, 75, 0)) + container((PTX, 80, 0))[:-8])
    result = doctor(library, "--gpu", "sm_86")
    assert result.findings == []
    assert "damaged" in result.unchecked[f"GPU code in {library}"]


def test_the_gpus_present_are_the_default(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "present", lambda: [86])
    library = with_gpu_code(tmp_path / "libk.so", container((MACHINE_CODE, 75, 0)))
    assert doctor(library).verdicts == [("error", MISSING)]
    assert doctor(library, "--gpu", "75").findings == []


def test_the_driver_is_asked_for_its_gpus(tmp_path, monkeypatch):
    driver(tmp_path, 86, 120)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    assert gpus.present() == [86, 120]


@pytest.mark.parametrize("text", ["sm_86", "SM86", "8.6", " 86", "compute_86"])
def test_spellings_of_a_gpu(text):
    assert fatbin.parse_gpu(text) == 86


@pytest.mark.parametrize("text", ["", "sm_8", "A100", "4090", "gfx90a", "8.6.1"])
def test_a_bad_gpu_is_a_usage_error(doctor, tmp_path, text):
    result = doctor(tmp_path, "--gpu", text)
    assert result.code == 2
    assert "such as sm_86" in result.text
