"""Small real libraries, packages and wheels for the tests of `doctor`."""

import os
import struct
import subprocess
import zipfile
from pathlib import Path

# The static's type names an inline function, so -fvisibility-inlines-hidden hides the static but not its guard.
CUB = """
namespace cub {
inline int Probe() { volatile int found = 1; return found; }
template <int (*F)()> struct Once { const int result = F(); };
inline __attribute__((always_inline)) int Devices() { static Once<Probe> once; return once.result; }
}
extern "C" int devices() { return cub::Devices(); }
"""
GUARD = "_ZGVZN3cub7DevicesEvE4once"
HIDE = "-fvisibility-inlines-hidden"

PTX, MACHINE_CODE = 1, 2
ONE_GPU, ONE_FAMILY = 0x100000, 0x200000


def build(path, source, *flags):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [os.environ.get("CXX", "c++"), "-O1", "-fPIC", "-shared", "-o", path, "-x", "c++", "-", "-x", "none"]
    subprocess.run([*command, "-Wl,--no-as-needed", *flags], input=source, text=True, check=True)
    return path


def runtime(namespace, version, call="use"):
    """A bundled runtime whose code differs between versions, and a C function that calls it."""
    return f"""
    namespace {namespace} {{
    int version() {{ volatile int total = 0; {"total = total + 1; " * version} return total; }}
    }}
    extern "C" int {call}() {{ return {namespace}::version(); }}
    """


def container(*entries):
    """A fat binary with an entry for each (kind, architecture, flags)."""
    body = b"".join(
        struct.pack("<HHIQ12xI8xQ16x", kind, 0x101, 64, 24, arch, flags) + b"\xab" * 24 for kind, arch, flags in entries
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def with_gpu_code(path, section):
    listed = ",".join(map(str, section))
    return build(path, f'__attribute__((section(".nv_fatbin"), used)) const unsigned char code[] = {{{listed}}};')


def driver(folder, *gpus):
    """A CUDA driver that only says which GPUs there are."""
    source = f"""extern "C" {{
    static const int gpus[] = {{{", ".join(map(str, gpus))}}};
    int cuInit(unsigned) {{ return 0; }}
    int cuDeviceGetCount(int* count) {{ *count = {len(gpus)}; return 0; }}
    int cuDeviceGet(int* device, int ordinal) {{ *device = ordinal; return 0; }}
    int cuDeviceGetAttribute(int* value, int which, int device) {{
      *value = which == 75 ? gpus[device] / 10 : which == 76 ? gpus[device] % 10 : -1;
      return 0;
    }}}}"""
    return build(folder / "libcuda.so.1", source, "-Wl,-soname,libcuda.so.1")


def _package_files(name, version, files, requires):
    contents = {path: data if isinstance(data, bytes) else data.read_bytes() for path, data in files.items()}
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents[f"{info}/METADATA"] = (metadata + (f"Requires-Dist: {requires}\n" if requires else "")).encode()
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in contents).encode()
    return contents


def install(site, name, version, files, requires=None):
    """Lays a package out as pip does. `files` maps relative paths to bytes or to files to copy."""
    for path, data in _package_files(name, version, files, requires).items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data)


def wheel(folder, name, version, files, compression=zipfile.ZIP_DEFLATED):
    path = folder / f"{name}-{version}-cp38-cp38-linux_x86_64.whl"
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, data in _package_files(name, version, files, None).items():
            archive.writestr(member, data)
    return path


def venv(folder, config=""):
    """The site-packages of an environment of some other Python."""
    site = folder / "lib/python3.8/site-packages"
    site.mkdir(parents=True)
    (folder / "pyvenv.cfg").write_text(config or "home = /nowhere/bin\n")
    (folder / "lib64").symlink_to("lib")
    return site
