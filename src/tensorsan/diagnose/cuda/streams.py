"""Work on one stream that nothing orders with work on another."""

from __future__ import annotations

from tensorsan.diagnose import allocations
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.cuda.launch import kernel_name, stream_name
from tensorsan.diagnose.wordings import wording
from tensorsan.events import CudaFreedEarly, CudaRace, StreamUse
from tensorsan.finding import Finding, Step


def _name(use: StreamUse) -> str:
    return kernel_name(use.kernel) if use.kernel else use.by or "an operator"


def _step(use: StreamUse) -> list[Step]:
    label = f"{_name(use)} {'writes' if use.write else 'uses'} it here, in {stream_name(use.stream)}"
    return step("used", use.site, label)


@wording(CudaRace)
def race(event: CudaRace, context: Context) -> Finding:
    earlier, later, block = event.earlier, event.later, event.block
    kernel_is_later = later.kernel is not None
    kernel, other = (later, earlier) if kernel_is_later else (earlier, later)
    problem = "does not wait for" if kernel_is_later else "is not waited for by"
    order = (
        "the kernel's stream `wait_stream` the other first"
        if kernel_is_later
        else "the other stream `wait_stream` the kernel's"
    )
    advice = f"launch on `torch.cuda.current_stream()`, or have {order}"
    if event.note:
        legal = "they keep to different elements, only add atomically, or wait for a flag in memory"
        advice = f"that is right if {legal}; otherwise {advice}"
    return context.finding(
        f"{_name(kernel)} {'writes' if kernel.write else 'uses'} {allocations.name(block)} "
        f"in {stream_name(kernel.stream)}, and {problem} {_name(other)}{context.line_of(other.site)}",
        label="launched in this call",
        view=block.view,
        story=_step(other),
        notes=["no event or synchronisation orders the two streams, so either may come first"],
        help=advice,
    )


@wording(CudaFreedEarly)
def freed_early(event: CudaFreedEarly, context: Context) -> Finding:
    use, block = event.use, event.block
    advice = "call `record_stream(side)` on the tensor, or `wait_stream(side)`, before its last reference goes"
    if event.note:
        advice = f"that is right if a flag in memory orders the streams; otherwise {advice}"
    return context.finding(
        f"{allocations.name(block)} was freed while {_name(use)} may still be using it in {stream_name(use.stream)}",
        label="freed here",
        view=block.view,
        story=allocations.made(block)
        + _step(use)
        + step("reused", event.reused, "its memory may be handed out again here"),
        notes=[f"torch reuses memory at once in the stream that allocated it, here {stream_name(event.home)}"],
        help=advice,
    )
