"""Work on one stream that nothing orders with work on another."""

from __future__ import annotations

from tensorsan.diagnose.cuda.launch import kernel_name, stream_name
from tensorsan.diagnose.scene import Block, Scene, frame_of
from tensorsan.events import Event
from tensorsan.finding import Finding, Step


def _name(use: Event) -> str:
    return kernel_name(use["kernel"]) if "kernel" in use else str(use.get("by", "an operator"))


def _step(use: Event) -> list[Step]:
    frame = frame_of(use.get("site"))
    label = f"{_name(use)} {'writes' if use['writes'] else 'uses'} it here, in {stream_name(use['stream'])}"
    return [Step("used", frame, label)] if frame else []


def race(scene: Scene) -> Finding:
    earlier, later, block = scene.event["earlier"], scene.event["later"], Block(scene.event["block"])
    kernel_is_later = "kernel" in later
    kernel, other = (later, earlier) if kernel_is_later else (earlier, later)
    problem = "does not wait for" if kernel_is_later else "is not waited for by"
    order = (
        "the kernel's stream `wait_stream` the other first"
        if kernel_is_later
        else "the other stream `wait_stream` the kernel's"
    )
    advice = f"launch on `torch.cuda.current_stream()`, or have {order}"
    if scene.is_note:
        legal = "they keep to different elements, only add atomically, or wait for a flag in memory"
        advice = f"that is right if {legal}; otherwise {advice}"
    return scene.finding(
        "wrong-stream",
        f"{_name(kernel)} {'writes' if kernel['writes'] else 'uses'} {block} in {stream_name(kernel['stream'])}, "
        f"and {problem} {_name(other)}{scene.line_of(frame_of(other.get('site')))}",
        label="launched in this call",
        tensor=block.view.info,
        story=_step(other),
        notes=["no event or synchronisation orders the two streams, so either may come first"],
        help=advice,
    )


def freed_early(scene: Scene) -> Finding:
    event, use, block = scene.event, scene.event["use"], Block(scene.event["block"])
    advice = "call `record_stream(side)` on the tensor, or `wait_stream(side)`, before its last reference goes"
    if scene.is_note:
        advice = f"that is right if a flag in memory orders the streams; otherwise {advice}"
    return scene.finding(
        "use-after-free",
        f"{block} was freed while {_name(use)} may still be using it in {stream_name(use['stream'])}",
        label="freed here",
        tensor=block.view.info,
        story=[*block.story("made"), *_step(use), *scene.step("reused", "its memory may be handed out again here")],
        notes=[f"torch reuses memory at once in the stream that allocated it, here {stream_name(event['home'])}"],
        help=advice,
    )
