"""The readers against an independent one, and against damage."""

import contextlib
import random
import zipfile

import pytest
from doctor.builders import CUB, HIDE, build, container, wheel, with_gpu_code
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsan.libraries import fatbin, mangling
from tensorsan.libraries.elf import Elf
from tensorsan.libraries.library import read_facts
from tensorsan.libraries.scan import scan
from tensorsan.libraries.sources import MemberSource, Source, Unreadable

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_symbols_match_pyelftools(tmp_path, style):
    source = CUB + "".join(f"int f{n}() {{ return {n}; }} extern int g{n}; int* p{n} = &g{n};" for n in range(50))
    path = build(tmp_path / "a.so", source, HIDE, f"-Wl,--hash-style={style},-soname,liba.so.1,-rpath,$ORIGIN/x:/y")
    with (file := Source(str(path))).opened():
        elf = Elf(file)
        symbols = elf.symbols()
    with path.open("rb") as stream:
        expected = [s for s in ELFFile(stream).get_section_by_name(".dynsym").iter_symbols() if s.name]
    expected = [s for s in expected if s["st_info"]["bind"] != "STB_LOCAL"]
    sizes = {s.name: s["st_size"] for s in expected if s["st_shndx"] != "SHN_UNDEF"}
    assert {name: symbol.size for name, symbol in symbols.defined.items()} == sizes
    assert symbols.undefined.keys() == {s.name for s in expected} - sizes.keys()
    assert symbols.undefined["__cxa_guard_acquire"].version == "CXXABI_1.3"
    assert (elf.soname, elf.search_path) == ("liba.so.1", ["$ORIGIN/x", "/y"])


def test_section_headers_are_not_needed_for_symbols(cub, tmp_path):
    data = bytearray(cub.split.read_bytes())
    data[0x28:0x30] = bytes(8)
    (tmp_path / "bare.so").write_bytes(data)
    assert read_facts(Source(str(tmp_path / "bare.so"))) == read_facts(Source(str(cub.split)))


def damaged(data, rng, regions):
    data = bytearray(data)
    for _ in range(rng.randint(1, 6)):
        at = rng.randrange(*rng.choice(regions)) % len(data)
        patch = rng.choice([b"\0" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", rng.randbytes(1)])
        data[at : at + len(patch)] = patch
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


@pytest.mark.parametrize("packed", [False, True])
def test_damage_is_reported_and_never_raised(tmp_path, packed):
    path = with_gpu_code(tmp_path / "a.so", container((2, 75, 0), (1, 80, 0)) * 2)
    code = path.read_bytes().index(b"\x50\xed\x55\xba")
    regions = [(0, 64), (64, 1500), (code, code + 400), (-2000, 0), (0, 1 << 20)]
    if packed:
        path, regions = wheel(tmp_path, "kit", "1", {"kit/a.so": path}), [(0, 64), (-300, 0), (0, 1 << 20)]
    sound, rng, outcomes = path.read_bytes(), random.Random(5), set()
    for _ in range(600):
        path.write_bytes(damaged(sound, rng, regions))
        libraries, unchecked = scan([str(path)])
        outcomes.add("read" if any(library.gpu_code for library in libraries) else "refused" if unchecked else "other")
    assert outcomes >= {"read", "refused"}


entries = st.tuples(st.sampled_from([1, 2, 8]), st.integers(10, 129), st.sampled_from([0, 0x11, 0x100011, 0x1208011]))


@seeded
@given(containers=st.lists(st.tuples(st.lists(entries, max_size=4), st.integers(0, 200)), max_size=5))
def test_fat_binaries_round_trip(tmp_path_factory, containers):
    path = tmp_path_factory.getbasetemp() / "fatbin"
    path.write_bytes(b"before" + b"".join(container(*held) + bytes(padding) for held, padding in containers))
    with (source := Source(str(path))).opened():
        found = fatbin.read_gpu_code(source, 6, source.size - 6)
    suffixes = {0x100011: "a", 0x1208011: "f"}
    runnable = [[entry for entry in held if entry[0] != 8] for held, _ in containers]
    assert set(fatbin.targets(found)) == {
        (kind == 1, arch, suffixes.get(flags, "")) for held in runnable for kind, arch, flags in held
    }
    assert found.total() == sum(map(bool, runnable))


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_a_member_reads_like_a_file(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(MemberSource, "BLOCK", 1000)
    rng = random.Random(1)
    data = b"".join(rng.choice([rng.randbytes(700), bytes(3000)]) for _ in range(40))
    path = wheel(tmp_path, "kit", "1", {"a.so": data}, compression)
    with zipfile.ZipFile(path) as archive:
        source = MemberSource(str(path), archive.getinfo("a.so"))
    with source.opened():
        for _ in range(300):
            offset, count = rng.randrange(len(data)), rng.randrange(4000)
            inside = offset + count <= len(data)
            with contextlib.nullcontext() if inside else pytest.raises(Unreadable):
                assert source.read(offset, count, "data") == data[offset : offset + count]


@pytest.mark.parametrize(
    ("symbol", "namespace", "old_abi"),
    [
        ("_ZNK2at6Tensor4nameERKSs", "at", True),
        ("_ZN3c106detail14torchCheckFailEPKcS2_jRKSs", "c10", True),
        ("_ZN3c108lessSsimEv", "c10", False),
        ("_ZGVZN3cub11DeviceCountEvE5cache", "cub", False),
        ("_ZTVN5torch8autograd4NodeE", "torch", False),
        ("_ZNSs4swapERSs", None, True),
        ("_Z3fooN2at6TensorE", None, False),
        ("lessSsim", None, False),
    ],
)
def test_what_a_name_says(symbol, namespace, old_abi):
    assert (mangling.namespace(symbol), mangling.uses_old_abi(symbol)) == (namespace, old_abi)


def test_demangling_survives_a_name_that_explodes():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    bomb = "_Z1f1pIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    before, exploded, after = mangling.demangle_all(["_Z6beforev", bomb, "_Z5afterv"])
    assert (before, after) == ("before()", "after()") and len(exploded) <= len(bomb)
    assert mangling.demangle("_Znonsense") == "_Znonsense"
    name = "_ZN3c105checkERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    assert mangling.demangle(name) == "c10::check(std::__cxx11::string const&)"
