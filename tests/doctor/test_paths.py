"""What `doctor` finds under each kind of PATH, and what it does with bad ones."""

import json
import os
import pty
import shutil
import subprocess
import sys
import zipfile

import pytest
from doctor.builders import build, install, venv, wheel

CLASH = [("error", "library-clash")]


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_wheels(doctor, cub, tmp_path, compression):
    first = wheel(tmp_path, "meshkit", "1.2", {"meshkit/lib/libmesh.so.1": cub.whole}, compression)
    second = wheel(tmp_path, "maskkit", "0.13", {"maskkit/_C.so": cub.split}, compression)
    for result in (doctor(first, second), doctor(tmp_path)):
        assert result.verdicts == CLASH
        assert set(result.findings[0]["libraries"]) == {f"{first}/meshkit/lib/libmesh.so.1", f"{second}/maskkit/_C.so"}
        assert "meshkit 1.2" in result.text


def test_conda_environment(doctor, cub, tmp_path):
    for folder in ("conda-meta", "lib", "pkgs/mesh/lib", "envs/other/lib"):
        (tmp_path / folder).mkdir(parents=True)
    for folder in ("lib", "pkgs/mesh/lib", "envs/other/lib"):
        shutil.copy(cub.whole, tmp_path / folder / "libmesh.so.3")
    record = {"name": "libmesh", "version": "3.1", "files": ["lib/libmesh.so.3"]}
    (tmp_path / "conda-meta/libmesh-3.1-0.json").write_text(json.dumps(record))
    (tmp_path / "conda-meta/history").write_text("==> not JSON <==")
    install(tmp_path / "lib/python3.9/site-packages", "maskkit", "0.13", {"maskkit/_C.so": cub.split})
    result = doctor(tmp_path)
    assert len(result.findings[0]["libraries"]) == 2
    assert "libmesh 3.1 and maskkit 0.13" in result.text


@pytest.mark.parametrize("route", ["system", "pth", "editable"])
def test_an_environment_includes_what_it_imports_from_outside(doctor, cub, tmp_path, route):
    outside = tmp_path / "base dir/lib/python3.8/site-packages"
    install(outside, "meshkit", "1", {"meshkit/_C.so": cub.whole})
    inherits = str(route == "system").lower()
    site = venv(tmp_path / "env", f"home = {tmp_path}/base dir/bin\r\ninclude-system-site-packages = {inherits}\r\n")
    install(site, "maskkit", "1", {"maskkit/_C.so": cub.split})
    if route != "system":
        assert doctor(tmp_path / "env").findings == []
    if route == "pth":
        (site / "mesh.pth").write_text(f"# comment\nimport sys; sys.exit(9)\n{outside}\n")
    if route == "editable":
        link = json.dumps({"url": outside.as_uri(), "dir_info": {"editable": True}}).encode()
        install(site, "meshkit", "1", {"meshkit-1.dist-info/direct_url.json": link})
    assert doctor(tmp_path / "env").verdicts == CLASH


def test_environments_inside_a_folder_do_not_meet(doctor, cub, tmp_path):
    install(venv(tmp_path / "py38"), "meshkit", "1", {"meshkit/_C.so": cub.whole})
    install(venv(tmp_path / "py39"), "maskkit", "1", {"maskkit/_C.so": cub.split})
    assert doctor(tmp_path).findings == []
    assert doctor(tmp_path / "py38", tmp_path / "py39").verdicts == CLASH


def test_one_library_under_many_names_is_one_library(doctor, cub, tmp_path):
    real = shutil.copy(cub.split, tmp_path / "libsplit.so.1.0")
    (tmp_path / "libalias.so").symlink_to(real)
    os.link(real, tmp_path / "libtwin.so")
    result = doctor(tmp_path, real, tmp_path)
    assert result.findings == []
    assert "read 1 native library" in result.text


def test_records_saved_on_windows(doctor, cub, tmp_path):
    install(tmp_path, "maskkit", "0", {"other/_C.so": cub.split})
    (tmp_path / "maskkit-0.dist-info/METADATA").write_bytes("Name: Mask-Kit\r\nVersion: 7.1\r\n".encode("utf-8-sig"))
    (tmp_path / "maskkit-0.dist-info/RECORD").write_bytes('"other/_C.so",,\r\n'.encode("utf-8-sig"))
    assert "Mask-Kit 7.1" in doctor(tmp_path, cub.whole).text


@pytest.mark.parametrize("name", ["METADATA", "RECORD"])
def test_a_record_in_another_encoding_is_listed(doctor, cub, tmp_path, name):
    install(tmp_path, "maskkit", "0", {"other/_C.so": cub.split})
    record = tmp_path / "maskkit-0.dist-info" / name
    record.write_text(record.read_text(), encoding="utf-16")
    result = doctor(tmp_path, cub.whole)
    assert result.verdicts == [("error", "library-clash")]
    assert "not UTF-8 text" in result.unchecked[f"which libraries belong to {record.parent}"]


def test_bad_files_are_listed_and_the_scan_goes_on(doctor, cub, tmp_path):
    data = cub.whole.read_bytes()
    bad = {
        "empty.so": (b"", "empty"),
        "stub.so": (data[:20], "cut off"),
        "half.so": (data[:3000], "cut off"),
        "script.so": (b"/* GNU ld script */\nGROUP ( libc.so.6 )", "linker script"),
        "text.so": (b"version https://git-lfs.github.com/spec/v1", "not an ELF file"),
        "small.so": (data[:4] + b"\x01" + data[5:], "32-bit"),
        "big.so": (data[:5] + b"\x02" + data[6:], "big-endian"),
        "cut.whl": (wheel(tmp_path, "kit", "1", {"kit/a.so": data}).read_bytes()[:-40], "damaged"),
    }
    folder = tmp_path / "scan"
    folder.mkdir()
    for name, (contents, _) in bad.items():
        (folder / name).write_bytes(contents)
    (folder / "dangling.so").symlink_to("nowhere")
    (folder / "loop.so").symlink_to("loop.so")
    (folder / "up").symlink_to("..")
    (folder / "folder.so").mkdir()
    os.mkfifo(folder / "pipe.so")
    reasons = {name: reason for name, (_, reason) in bad.items()}
    reasons |= {"dangling.so": "link", "loop.so": "link", "pipe.so": "not a regular file"}

    result = doctor(folder / "script.so", folder, cub.whole, cub.split)
    assert result.verdicts == CLASH
    assert result.unchecked.keys() == {str(folder / name) for name in reasons}
    for name, reason in reasons.items():
        assert reason in result.unchecked[str(folder / name)]


def test_a_damaged_member_does_not_hide_the_others(doctor, cub, tmp_path):
    path = wheel(tmp_path, "kit", "1", {"kit/a.so": cub.whole, "kit/b.so": cub.split}, zipfile.ZIP_STORED)
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)
    result = doctor(path, cub.whole)
    assert result.verdicts == CLASH
    assert result.unchecked == {f"{path}/kit/a.so": "its checksum in the wheel is wrong"}


def test_a_missing_path_is_a_usage_error(doctor, tmp_path):
    result = doctor(tmp_path, tmp_path / "nowhere")
    assert (result.code, result.text) == (2, f"tensorsan: {tmp_path}/nowhere: no such file or folder\n")


def test_names_cannot_steer_the_terminal(doctor, cub, tmp_path):
    install(
        tmp_path, "kit\x1b[2J", "1", {"kit/_C.so": build(tmp_path / "a", "namespace at { int f(); } auto g = at::f;")}
    )
    shutil.copy(cub.split, os.path.join(os.fsencode(tmp_path), b"lib\xff\x1b[31m.so"))
    result = doctor(tmp_path, cub.whole)
    assert result.verdicts == CLASH
    assert "\x1b" not in result.text


def test_it_loads_nothing_and_shows_progress_on_a_terminal(tmp_path):
    build(tmp_path / "libtrap.so", "__attribute__((constructor)) void trap() { __builtin_trap(); }")
    program = "import sys; from tensorsan.cli.main import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    command = [sys.executable, "-c", program, "doctor", tmp_path, "--gpu", "sm_86"]
    reader, terminal = pty.openpty()
    printed = subprocess.check_output(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}, text=True)
    shown = os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert printed.endswith("False\n")
    assert b"reading 1/1: libtrap.so" in shown


def test_this_environment_is_healthy(doctor):
    result = doctor()
    assert result.code == 0
    assert result.text.startswith("torch ")
