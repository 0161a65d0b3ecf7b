"""uninitialized-read: a result depends on memory that nothing wrote."""

from __future__ import annotations

from tensorsan.checks import words
from tensorsan.checks.claim import CALL, Claim
from tensorsan.checks.scene import Scene
from tensorsan.finding import Access, Finding
from tensorsan.grammar import article, counted


def diagnose(scene: Scene) -> Finding:
    event, view = scene.event, scene.view
    tensor, unwritten = article(f"{view} tensor"), event["elements"]
    if unwritten == view.numel:
        what = f"{tensor} that nothing has written"
    elif unwritten:
        what = f"{tensor} with {counted(unwritten, 'element')} that nothing has written"
    else:
        what = f"memory that nothing had written, in or for {tensor}"
    return scene.finding(
        "uninitialized-read",
        f"{scene.subject} computed with {what}",
        label="used here",
        tensor=view.info,
        access=Access(f"element {words.index(view.index_of(event['address']))}", event["address"] - view.base),
        story=scene.step("origin", "allocated here, with no values")
        + scene.step("partly_written", "only part of it was written here"),
        help="allocate it with `zeros` in place of `empty`, or write every element before this line",
    )


def of_own_tensor() -> Claim:
    return Claim(
        "uninitialized-read",
        f"{CALL} computes with a tensor that it has made and not yet written",
        "in this call",
        "in the native code, allocate it with `zeros` or `full` in place of `empty`",
        notes=["in a sandboxed repeat of the call, other bytes in fresh memory gave another result"],
    )
