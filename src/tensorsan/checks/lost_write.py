"""lost-write: a write goes to a copy that nothing reads."""

from __future__ import annotations

from tensorsan.checks import control_flow
from tensorsan.checks.scene import Scene, frame_of
from tensorsan.finding import Finding

INDEXING = ("aten::index", "aten::index_select", "aten::masked_select", "aten::gather", "aten::take")


def diagnose(scene: Scene) -> Finding | None:
    block = scene.block
    assert block is not None
    made = frame_of(block.fields.get("made"))
    if made and scene.culprit and control_flow.may_skip_use(made, scene.culprit):
        return None
    maker, writer = block.fields.get("made_by", ""), scene.writer
    if maker in INDEXING:
        how = (
            "indexing with a tensor, a list or a mask" if maker == INDEXING[0] else f"`{maker.removeprefix('aten::')}`"
        )
        note, advice = (
            f"{how} makes a copy, not a view",
            "assign to the original in one step, as in `x[i] = ...` or `x[i] += ...`",
        )
    else:
        note = f"`{maker.removeprefix('aten::')}` had to make a copy here"
        advice = "keep the copy in a variable, and write it back afterwards with `original.copy_(...)`"
    finding = scene.finding(
        "lost-write",
        f"{writer} wrote to a copy that nothing reads, so the original is unchanged",
        label="this write is lost",
        tensor=block.view.info,
        story=[*block.story("made"), *scene.step("freed", "dropped here, unread")],
        notes=[note],
        help=advice,
    )
    finding.story = [
        step for step in finding.story if step.role == "made" or step.frame.line != getattr(scene.culprit, "line", 0)
    ]
    finding.operator, finding.function = (writer, None) if "::" in writer else (None, writer)
    return finding
