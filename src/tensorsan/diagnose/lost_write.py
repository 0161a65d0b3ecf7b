"""lost-write: a write goes to a copy that nothing reads."""

from __future__ import annotations

from tensorsan.diagnose import dead_store
from tensorsan.diagnose.scene import Scene, frame_of
from tensorsan.finding import Finding, Frame

INDEXING = ("aten::index", "aten::index_select", "aten::masked_select", "aten::gather", "aten::take")


def diagnose(scene: Scene) -> Finding:
    block = scene.block
    assert block is not None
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
    is_proved = scene.event["type"] == "lost-write" or _has_no_reader(scene, frame_of(block.fields.get("made")))
    if not is_proved:
        advice = f"that is harmless if the copy is scratch space or its use was skipped; if not, {advice}"
    finding = scene.finding(
        "lost-write",
        f"{writer} wrote to a copy that nothing {'reads' if is_proved else 'read'}, so the original is unchanged",
        is_note=not is_proved,
        label="this write is lost" if is_proved else "written here",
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


def _has_no_reader(scene: Scene, made: Frame | None) -> bool:
    """Native code, or a function that is given the copy, may have had a use for it that this run does not show."""
    is_plain_write = bool(scene.event.get("direct")) and scene.writer.startswith("aten::")
    return bool(is_plain_write and made and scene.culprit and dead_store.is_never_read(made, scene.culprit))
