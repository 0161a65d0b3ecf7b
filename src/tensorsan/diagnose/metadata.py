"""bad-metadata: sizes, strides or an offset that are negative or do not fit the storage."""

from __future__ import annotations

from tensorsan.diagnose.scene import Scene
from tensorsan.finding import Finding
from tensorsan.geometry import View
from tensorsan.grammar import article, counted


def diagnose(scene: Scene) -> Finding:
    event = scene.event
    return misfit(
        scene, scene.view, "returned" if event.get("result") else "wrote to" if event.get("written") else "read"
    )


def misfit(scene: Scene, view: View, verb: str) -> Finding:
    tensor = article(f"{view} tensor")
    advice = "check the sizes, strides and offset that native code sets, and any status code that it ignores"
    if min(view.sizes, default=0) < 0:
        problem = f"a tensor with a negative size, {view}"
    elif view.storage_bytes == 0:
        problem = f"{tensor} whose storage has been released"
        advice = "restore the storage and its contents before this line, or `.clone()` the tensor before the release"
    elif view.base == 0:
        problem = f"{tensor} whose data pointer is null"
    elif view.span.start < view.base:
        problem = f"{tensor} that starts before its storage"
    else:
        needed = counted(view.span.stop - view.base, "byte")
        problem = f"{tensor} that needs {needed} of a {view.storage_bytes:,}-byte storage"
        if verb != "returned":
            advice = "make the view again after its storage is resized, or `.clone()` it before"
    return scene.finding(
        "bad-metadata",
        f"{scene.subject} {verb} {problem}",
        label="returned by this call" if verb == "returned" else "used here",
        tensor=view.info,
        story=scene.step("resized", "its storage was resized here"),
        help=advice,
    )
