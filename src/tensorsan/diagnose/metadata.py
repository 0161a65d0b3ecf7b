"""bad-metadata: sizes, strides or an offset that are negative or do not fit the storage."""

from __future__ import annotations

from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.wordings import wording
from tensorsan.events import BadMetadata, Site
from tensorsan.finding import Finding
from tensorsan.geometry import View
from tensorsan.grammar import article, counted


@wording(BadMetadata)
def bad_metadata(event: BadMetadata, context: Context) -> Finding:
    return bad_view(context, event.view, event.write, event.result, event.resized)


def bad_view(
    context: Context, view: View, writes: bool, is_result: bool = False, resized: Site | None = None
) -> Finding:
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
        if not is_result:
            advice = "make the view again after its storage is resized, or `.clone()` it before"
    verb = "returned" if is_result else "wrote to" if writes else "read"
    return context.finding(
        f"{context.subject} {verb} {problem}",
        kind="bad-metadata",
        label="returned by this call" if is_result else "used here",
        view=view,
        story=step("resized", resized, "its storage was resized here"),
        help=advice,
    )
