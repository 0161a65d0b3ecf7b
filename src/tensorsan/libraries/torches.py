"""Tells torch's own libraries from the extensions that are built on them."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from dataclasses import dataclass

from tensorsan.libraries.library import Libraries, Library

_CORE = re.compile(r"lib(c10|torch)(_(cpu|python|cuda(_cu|_cpp|_linalg)?|hip|xpu|nvshmem|global_deps))?\.so")
_ANCHORS = ("libc10.so", "libtorch_cpu.so", "libtorch.so")
_PLATFORMS = {"_cuda": "CUDA", "_hip": "ROCm", "_xpu": "XPU"}
_PACKAGES = {"torch", "pytorch", "libtorch"}


def is_core(name: str) -> bool:
    return bool(_CORE.fullmatch(name))


def platform(names: list[str]) -> str:
    """The kind of torch that has, or is needed for, libraries of these names."""
    return next((kind for part, kind in _PLATFORMS.items() if any(part in n and is_core(n) for n in names)), "CPU")


def cuda_major(library: Library) -> int | None:
    """Of the CUDA runtime that it links. Wheels put a hash into the name of a bundled one."""
    matches = (re.fullmatch(r"libcudart\b.*\.so\.([0-9]{1,3})(\..*)?", name) for name in library.facts.needed)
    return next((int(match[1]) for match in matches if match), None)


@dataclass(eq=False)
class Torch:
    anchor: Library
    members: dict[str, Library]
    unread: set[str]  # Libraries that it has, but that were damaged or not among the paths.

    def __str__(self) -> str:
        package = self.anchor.package
        return f"torch {package.version}".strip() if package and not self.is_bundled else "the torch beside it"

    @property
    def is_bundled(self) -> bool:
        """A private copy inside another package."""
        return self.anchor.package is not None and self.anchor.package.key not in _PACKAGES

    @property
    def platform(self) -> str:
        return platform([*self.members, *self.unread])

    @property
    def cuda_major(self) -> int | None:
        return next(filter(None, map(cuda_major, self.members.values())), None)

    @property
    def new_abi(self) -> bool | None:
        return self.anchor.facts.new_abi

    @property
    def main(self) -> Library:
        return self.members.get("libtorch_cpu.so", self.anchor)


def find_torches(libraries: Libraries) -> list[Torch]:
    folders: defaultdict[str, dict[str, Library]] = defaultdict(dict)
    for library in libraries:
        if is_core(library.name):
            folders[library.folder][library.name] = library
    torches, strays = [], list[Library]()
    for folder, members in folders.items():
        if anchor := next((members[name] for name in _ANCHORS if name in members), None):
            beside = glob.glob(glob.escape(folder) + "/lib*.so")
            beside += [path for path in libraries.unreadable if os.path.dirname(path) == folder]
            torches.append(Torch(anchor, members, set(filter(is_core, map(os.path.basename, beside)))))
        else:
            strays += members.values()
    for torch in torches:
        # conda keeps libtorch_python.so apart from the rest.
        torch.members.update({lib.name: lib for lib in strays if torch.anchor in libraries.dependencies(lib)})
        torch.unread -= torch.members.keys()
    return torches


def find_extensions(libraries: Libraries) -> list[Library]:
    def uses_torch(library: Library) -> bool:
        facts = library.facts
        return any(map(is_core, facts.needed)) or any(name.startswith(("_Z", "aoti_")) for name in facts.torch_imports)

    return [library for library in libraries if uses_torch(library) and not is_part_of_torch(library)]


def is_part_of_torch(library: Library) -> bool:
    return is_core(library.name) or (library.package is not None and library.package.key in _PACKAGES)


def torches_for(extension: Library, torches: list[Torch]) -> list[Torch]:
    """The nearest ones: its package's own copy, or those under the same PATH, or all."""
    possible = [torch for torch in torches if extension.can_meet(torch.anchor)]
    own = [torch for torch in possible if torch.is_bundled and torch.anchor.package is extension.package]
    public = [torch for torch in possible if not torch.is_bundled]
    return own or [torch for torch in public if torch.anchor.root == extension.root] or public
