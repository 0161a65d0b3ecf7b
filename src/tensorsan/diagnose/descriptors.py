"""strides-ignored: a view's address and shape go into an object that stands for row-major data."""

from __future__ import annotations

from tensorsan.diagnose import allocations, words
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.wordings import wording
from tensorsan.events import RowMajorDescriptor
from tensorsan.finding import Finding


@wording(RowMajorDescriptor)
def row_major_descriptor(event: RowMajorDescriptor, context: Context) -> Finding:
    return context.finding(
        f"{context.subject} treats {words.laid_out(event.view)} tensor as if it were contiguous",
        label="given here",
        view=event.view,
        story=allocations.made(event.block),
        notes=["it gets the address and the shape but no strides, so other values are saved than the tensor has"],
        help="save `np.ascontiguousarray(array)`, or `tensor.contiguous()`",
        draws=True,
    )
