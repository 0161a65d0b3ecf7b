"""index-out-of-range: indices that torch's operators or Inductor's kernels use unchecked, or check too late to tell."""

from __future__ import annotations

from tensorsan.diagnose import words
from tensorsan.diagnose.context import Context
from tensorsan.diagnose.wordings import wording
from tensorsan.events import BadIndex, Limit, LongSegments, TooFewOffsets
from tensorsan.finding import Access, Finding
from tensorsan.grammar import counted

_SPARSE = "correct the indices or the size; `check_invariants=True` makes torch check them too"
# For each limit: what it counts, the sentence that states it, and the advice.
_LIMITS = {
    Limit.SIGN: ("", "an index cannot be negative", _SPARSE),
    Limit.SPARSE_DIMENSION: ("", "dimension {dimension} has size {extent}", _SPARSE),
    Limit.STORED_VALUES: ("stored value", "there {are} {}", _SPARSE),
    Limit.ROWS: ("row", "there {are} {}", _SPARSE),
    Limit.COLUMNS: ("column", "there {are} {}", _SPARSE),
    Limit.BLOCK_ROWS: ("block row", "there {are} {}", _SPARSE),
    Limit.BLOCK_COLUMNS: ("block column", "there {are} {}", _SPARSE),
    Limit.CONVERTED_ROWS: ("row", "there {are} {}", "correct the indices or the size"),
    Limit.CONVERTED_VALUES: ("stored value", "there {are} {}", "correct the offsets"),
    Limit.CLASSES: (
        "",
        "log_probs has {extent} classes",
        "give log_probs one class for each label, and one more for the blank",
    ),
    Limit.PLANE: ("element", "each plane of the input has {}", "use the indices that the forward call returned"),
    Limit.TABLE: ("row", "the table has {}", "correct the indices or num_weights"),
    Limit.SEGMENTS: ("element", "the data has {} along that axis", "make the segments add up to the data's length"),
    Limit.TIME_STEPS: ("time step", "the input has {}", "clamp the lengths to the input, and check `batch_first`"),
}


def _explain(limit: Limit, extent: int, dimension: int = 0) -> tuple[str, str]:
    noun, sentence, advice = _LIMITS[limit]
    are = "is" if extent == 1 else "are"
    return sentence.format(counted(extent, noun), are=are, extent=extent, dimension=dimension), advice


@wording(BadIndex)
def bad_index(event: BadIndex, context: Context) -> Finding:
    view = event.view
    element = f"{event.name}{words.index(view.index_of(event.address))}"
    why, advice = _explain(event.limit, event.extent, event.dimension)
    return context.finding(
        f"{context.subject} was given {element} = {event.value}, but {why}",
        view=view,
        access=Access(element, event.address - view.base, view.itemsize),
        notes=["torch does not check this, and goes on to touch memory with it"],
        help=advice,
    )


@wording(TooFewOffsets)
def too_few_offsets(event: TooFewOffsets, context: Context) -> Finding:
    given, size = f"{event.view.sizes[-1]} {event.name}", words.index(event.size)
    message = f"{context.subject} was given {given}, but the size {size} needs {event.needed}"
    return context.finding(message, view=event.view, help=_SPARSE)


@wording(LongSegments)
def long_segments(event: LongSegments, context: Context) -> Finding:
    why, advice = _explain(Limit.SEGMENTS, event.extent)
    message = f"{context.subject} was given lengths that add up to {event.total}, but {why}"
    return context.finding(message, view=event.view, help=advice)
