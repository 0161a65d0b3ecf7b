"""default-stream: a torch extension launches a kernel on the default stream, whichever stream torch is using."""

from __future__ import annotations

import re
from pathlib import Path

from tensorsan.lint.cpp.syntax import Unit, arguments, callee, function_of, operands
from tensorsan.lint.cpp.tree import Node, text
from tensorsan.lint.memo import remembered
from tensorsan.lint.rules import Rule

MOST_HEADER_BYTES = 1 << 20
_TORCH_HEADER = re.compile(r"""[<"](torch|ATen|c10|THC)/""")
_WAIT = re.compile(rb"cudaDeviceSynchronize|cuda::synchronize")
_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include[ \t]*([<"][^\n]*)""", re.M)


def check_call(unit: Unit, call: Node) -> None:
    launch = next((child for child in call.named_children if child.type == "kernel_call_syntax"), None)
    if launch:
        stream = operands(launch)[3:]
    elif callee(call) == "cudaLaunchKernel":
        stream = arguments(call)[5:]
    else:
        return
    names_a_stream = stream and text(stream[0]) not in ("0", "NULL", "nullptr")
    if names_a_stream or not _is_extension(unit) or _is_ordered(unit, call):
        return
    unit.report(
        Rule.DEFAULT_STREAM,
        launch or call,
        f"`{callee(call) if launch else unit.quote(next(iter(arguments(call)), call))}` is launched on the default "
        "stream, which is not ordered with torch's current stream",
        "no stream is named here",
        "launch with `<<<grid, block, 0, at::cuda::getCurrentCUDAStream()>>>`",
    )


def _is_ordered(unit: Unit, call: Node) -> bool:
    """A launch from device code has its parent's order, and one between two waits for the device needs none."""
    function = function_of(call)
    first, last = _ordered_part(unit, function) if function else (0, 0)
    return first <= call.start_byte and call.end_byte <= last


@remembered
def _ordered_part(_: Unit, function: Node) -> tuple[int, int]:
    first, last = function.start_byte, function.end_byte
    if re.search(rb"__global__|__device__", function.code[first:last].partition(b"{")[0]):
        return first, last
    waits = [wait.start() for wait in _WAIT.finditer(function.code, first, last)]
    return (waits[0], waits[-1]) if waits else (0, 0)


@remembered
def _is_extension(unit: Unit) -> bool:
    """Whether the file uses torch, itself or through a header beside it."""
    if unit.namespaces & {"at", "torch", "c10"} or any(map(_TORCH_HEADER.match, unit.includes)):
        return True
    folder = Path(unit.source.path).parent
    return any(_includes_torch(folder / name.strip('"')) for name in unit.includes if name.startswith('"'))


def _includes_torch(header: Path) -> bool:
    try:
        readable = header.is_file() and header.stat().st_size <= MOST_HEADER_BYTES
        return readable and any(map(_TORCH_HEADER.match, _INCLUDE.findall(header.read_text("latin-1"))))
    except OSError:
        return False
