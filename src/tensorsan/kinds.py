"""The table of kinds: everything that any part of tensorsan knows about a kind of finding."""

from __future__ import annotations

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]

CUDA = ("cuda",)
BOTH = ("cpu", "cuda")
FILES: tuple[str, ...] = ()  # Found in the files of libraries, on any device.
NO_RUN: tuple[str, ...] = ()  # Found only by `check_against`.


class Kind(NamedTuple):
    name: str
    severity: Severity  # With proof. Weaker evidence makes a note.
    devices: tuple[str, ...]
    meaning: str
    # What `repro` must keep while it shrinks a script.
    follows_from_any_bad_size: bool = False
    depends_on_frees: bool = False


_ROWS = [
    Kind(
        "out-of-bounds-write",
        "error",
        BOTH,
        "A write before or past a tensor's storage",
        follows_from_any_bad_size=True,
    ),
    Kind(
        "out-of-bounds-read", "error", BOTH, "A read before or past a tensor's storage", follows_from_any_bad_size=True
    ),
    Kind(
        "use-after-free",
        "error",
        BOTH,
        "An access through an address whose storage was freed or moved",
        depends_on_frees=True,
    ),
    Kind(
        "write-outside-view",
        "error",
        BOTH,
        "A write inside the storage but outside the view that was handed over",
        follows_from_any_bad_size=True,
    ),
    Kind(
        "strides-ignored",
        "warning",
        BOTH,
        "Native code treats a non-contiguous tensor as dense, or ignores its storage offset",
    ),
    Kind("dtype-mismatch", "warning", BOTH, "Native code is declared for another element type than the tensor has"),
    Kind("undeclared-mutation", "warning", BOTH, "A read-only or saved tensor changes without autograd knowing"),
    Kind("uninitialized-read", "warning", BOTH, "A result depends on memory that nothing wrote"),
    Kind(
        "index-out-of-range",
        "error",
        BOTH,
        "An index that nothing checks is outside its range",
        follows_from_any_bad_size=True,
    ),
    Kind("bad-metadata", "error", BOTH, "Sizes, strides or offset are negative or do not fit the storage"),
    Kind(
        "lost-write",
        "warning",
        BOTH,
        "A write goes to a temporary copy that nothing reads, or a result is thrown away",
        depends_on_frees=True,
    ),
    Kind(
        "wild-access",
        "error",
        BOTH,
        "An access through a null, truncated, read-only or unmapped address",
        follows_from_any_bad_size=True,
        depends_on_frees=True,
    ),
    Kind("overlapping-write", "warning", BOTH, "A result depends on the order of writes to memory that overlaps"),
    Kind(
        "snapshot-overwritten",
        "warning",
        BOTH,
        "A tensor that was kept for its values shares memory with one that changed",
    ),
    Kind("non-finite", "warning", BOTH, "A NaN or an infinity did harm"),
    Kind("memory-leak", "warning", BOTH, "Memory grows because a kept graph or a small view holds storages alive"),
    Kind(
        "compiled-mismatch",
        "warning",
        BOTH,
        "A compiled graph's results or writes differ from eager's by more than rounding",
    ),
    Kind(
        "reference-mismatch",
        "warning",
        NO_RUN,
        "A function's result, gradient or write differs from its reference's by more than rounding",
    ),
    Kind("library-clash", "error", FILES, "Two native libraries break each other through shared symbols"),
    Kind("wrong-torch-build", "error", FILES, "A library needs symbols or a C++ ABI that the installed torch lacks"),
    Kind("missing-gpu-code", "error", FILES, "A library has neither machine code nor PTX that the GPU can run"),
    Kind("wrong-device", "error", CUDA, "A kernel gets a pointer from another GPU or from pageable host memory"),
    Kind(
        "wrong-stream", "warning", CUDA, "A kernel is launched on a stream that is not ordered with its tensors' work"
    ),
    Kind("launch-error", "warning", CUDA, "A launch failed and the caller went on"),
]
KINDS = {kind.name: kind for kind in _ROWS}
