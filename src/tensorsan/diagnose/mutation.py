"""undeclared-mutation: a change that a schema rules out, or that autograd does not know about."""

from __future__ import annotations

from tensorsan.diagnose.scene import Scene, frame_of
from tensorsan.finding import Finding, Step
from tensorsan.geometry import View
from tensorsan.grammar import article

KIND = "undeclared-mutation"


def of_argument(scene: Scene) -> Finding:
    view, name = View.of(scene.event["argument"]["view"]), scene.event.get("name", "x")
    message = f"{scene.subject} changed `{name}`, {article(view)} tensor that its schema calls read-only"
    advice = f"pass `.clone()`; in the operator, work on a copy or declare `Tensor(a!) {name}`"
    if scene.is_note:
        message = f"`{name}`, {article(view)} tensor that the schema calls read-only, changed during {scene.subject}"
        advice = "another thread or process could have written to it too: `tensorsan.check` runs the operator alone"
    return scene.finding(
        KIND,
        message,
        label="changed in this call",
        tensor=view.info,
        story=scene.block.story("made") if scene.block else [],
        notes=["autograd and torch.compile both rely on the schema"],
        help=advice,
    )


def of_saved(scene: Scene) -> Finding:
    event = scene.event
    saved = scene.line_of(frame_of(event.get("saved")))
    used, effect = ("may have used", "may be") if scene.is_note else ("used", "is")
    story = scene.step("saved", "autograd saved it here")
    story += [Step("used", frame, f"backward {used} the changed values here") for frame in scene.stack[:1]]
    notes = [f"the change did not reach the tensor's version counter, so the gradient {effect} silently wrong"]
    if scene.is_note:
        notes.append("backward could not be repeated: to settle it, change a `.clone()` and compare the gradients")
    if event.get("unseen"):
        notes.append("the write itself was not seen; it came through the memory that was shared on this line")
    return scene.finding(
        KIND,
        f"{scene.writer} changed {article(scene.view)} tensor that autograd saved{saved}",
        label="shared here" if event.get("unseen") else "changed here",
        tensor=scene.view.info,
        story=story,
        notes=notes,
        help="make the change on a `.clone()`, or after backward",
    )
