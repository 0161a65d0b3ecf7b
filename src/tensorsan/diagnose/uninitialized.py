"""uninitialized-read: a result depends on memory that nothing wrote."""

from __future__ import annotations

from tensorsan.diagnose import words
from tensorsan.diagnose.claim import CALL, Claim
from tensorsan.diagnose.scene import Scene
from tensorsan.finding import Access, Finding, Step
from tensorsan.grammar import article, counted

# What happened to the bad values: as a label for its line, and as a verb if nothing computed with them before.
HARMS = {
    "read-out": ("the result was read out here", "read out"),
    "exported": ("the result was handed to Python or NumPy here", "read out"),
    "printed": ("the result was printed here", "printed"),
    "saved": ("the result was saved here", "saved"),
    "backward": ("backward started from the result here", "started from"),
    "parameter": ("a parameter was updated with the result here", "updated a parameter with"),
    "index": ("the result was used as an index here", "took its indices from"),
    "size": ("the result decided the size of a tensor here", "took the size of its result from"),
    "raised": ("an operator refused the result here", "refused"),
}
ADVICE = "allocate it with `zeros` in place of `empty`, or write every element before this line"
SETTLE = (
    "if those elements are padding that is never used, cut it off first. "
    "To find out, allocate with `full` in place of `empty`, and see whether the value changes your results"
)


def diagnose(scene: Scene) -> Finding:
    event, view = scene.event, scene.view
    label, verb = HARMS.get(event.get("harm", ""), ("", ""))
    harm = [Step("harm", scene.stack[0], label)] if label and scene.stack else []
    if "cause" in event:  # It describes the call that is blamed, which is over by now.
        scene = Scene(
            {key: value for key, value in event.items() if key not in ("culprit", "deepest")} | event["cause"]
        )
    verb = "computed with" if event.get("computed") or not verb else verb
    is_followed = "origin" in event or "cause" not in event
    subject = scene.call_name or ("this line" if "cause" in event else scene.subject)
    return scene.finding(
        "uninitialized-read",
        _message(scene, subject, verb) if is_followed else "this line used a value computed from unwritten memory",
        label="used here",
        tensor=view.info if is_followed else None,
        access=_access(scene) if is_followed else None,
        story=scene.step("origin", "allocated here, with no values")
        + scene.step("partly_written", "only part of it was written here")
        + harm,
        notes=_notes(scene, is_followed),
        help=SETTLE if scene.is_note else ADVICE if is_followed else "look for an `empty` that is not written in full",
    )


def _message(scene: Scene, subject: str, verb: str) -> str:
    tensor, unwritten = article(f"{scene.view} tensor"), scene.event["elements"]
    if unwritten == scene.view.numel:
        what = f"{tensor} that nothing has written"
    elif unwritten:
        what = f"{tensor} with {counted(unwritten, 'element')} that nothing has written"
    else:
        what = f"memory that nothing had written, in or for {tensor}"
    return f"{subject} {verb} {what}" + (", and the program may use what came of it" if scene.is_note else "")


def _access(scene: Scene) -> Access:
    view, address = scene.view, scene.event["address"]
    return Access(f"element {words.index(view.index_of(address))}", address - view.base)


def _notes(scene: Scene, is_followed: bool) -> list[str]:
    if not is_followed:
        return ["it has the NaN that tensorsan puts into `empty`, and came by a way that is not followed"]
    if "cause" in scene.event and not scene.is_note and "float" in scene.view.dtype and "device" not in scene.event:
        return ["tensorsan fills unwritten floats with NaN. Without it, they are whatever the memory held before"]
    return []


def of_own_tensor() -> Claim:
    return Claim(
        "uninitialized-read",
        f"{CALL} computes with a tensor that it has made and not yet written",
        "in this call",
        "in the native code, allocate it with `zeros` or `full` in place of `empty`",
        notes=["in a sandboxed repeat of the call, other bytes in fresh memory gave another result"],
    )
