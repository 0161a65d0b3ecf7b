"""usage: wheels.py [VERSION...]. Checks that torch's CUDA wheels export the names that allocator.cpp looks up.

It downloads each wheel, of up to 1 GB, and deletes it again.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

VERSIONS = ["2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.9.1", "2.10.0", "2.11.0", "2.12.0", "2.13.0", "2.14.1"]
SOURCE = Path(__file__).parents[1] / "src" / "tensorsan" / "native" / "cuda" / "intercept" / "allocator.cpp"
LIBRARIES = ["torch/lib/libtorch_cuda.so", "torch/lib/libc10_cuda.so"]


def wanted():
    """For each thing that is looked up, the names that would do."""
    source = SOURCE.read_text()
    (sibling,) = re.findall(r'sibling = "(\w+)"', source)
    methods = re.findall(r'METHOD\((\w+),\s+("[^)]+")\)', source)
    assert len(methods) == source.count("    METHOD(")
    names = {name: {name} for name in [f"_ZTVN{sibling}E", *re.findall(r'"(_ZN\w{4,})"', source)]}
    for name, signatures in methods:
        names[name] = {start + sibling + end for start in ("_ZN", "_ZNK") for end in re.findall(r"\w+", signatures)}
    return names


def exported(version):
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--no-cache-dir", "-d", folder]
        subprocess.run([*download, f"torch==={version}"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            paths = [wheel.extract(name, folder) for name in LIBRARIES]
        return set(subprocess.check_output(["nm", "-D", "--defined-only", *paths], text=True).split())


if __name__ == "__main__":
    names, failed = wanted(), False
    for version in sys.argv[1:] or VERSIONS:
        symbols = exported(version)
        missing = [name for name, choices in names.items() if not choices & symbols]
        print(f"torch {version}: {len(names) - len(missing)} of {len(names)} names", *missing, flush=True)
        failed |= bool(missing)
    sys.exit(failed)
