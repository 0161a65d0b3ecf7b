"""snapshot-overwritten: a tensor that was kept for its values shares memory with one that changed."""

from __future__ import annotations

import ast
from dataclasses import replace

from tensorsan.diagnose import lists, syntax, words
from tensorsan.diagnose.context import Context, step
from tensorsan.diagnose.touched import with_touched
from tensorsan.diagnose.wordings import wording
from tensorsan.events import Sharing, Site, Snapshot
from tensorsan.finding import Finding, Step
from tensorsan.grammar import article

USES = {Sharing.RESTORED: "restored", Sharing.SAVED: "saved", Sharing.LOADED: "loaded into another module"}


@wording(Snapshot)
def snapshot(event: Snapshot, context: Context) -> Finding | None:
    if event.written and not event.written.region.meets(event.view.region):
        return None
    finding = {
        Sharing.JOINED: _joined,
        Sharing.HOOKED: _hooked,
        Sharing.ITEM: _item,
        Sharing.OPTIMIZERS: _optimizers,
        Sharing.SWAPPED: _swapped,
        Sharing.PROTECTED: _protected,
    }.get(event.sharing, _parameters)(event, context)
    # A write to the very same view leaves nothing to compare.
    return finding and with_touched(finding, event.view, event.written if event.written != event.view else None)


def _here(event: Snapshot) -> Site | None:
    return next(iter(event.stack), None)


def _changed(event: Snapshot) -> list[Step]:
    return step("changed", event.changed, f"{words.writer(event.writer)} changed that memory here")


def _parameters(event: Snapshot, context: Context) -> Finding:
    use, what = USES[event.sharing], "a state_dict()" if event.is_state_dict else "a detached parameter"
    effect = (
        "restoring it changes nothing" if event.sharing is Sharing.RESTORED else f"it is {use} with the later values"
    )
    return context.finding(
        f"{what} was kept without a copy and the parameters have changed since, so {effect}",
        label="this shares the parameters' memory",
        view=event.view,
        story=[*_changed(event), *step("used", _here(event), f"it was {use} here")],
        help="keep `copy.deepcopy(model.state_dict())`, or a `.clone()` of each tensor"
        if event.is_state_dict
        else "keep `.detach().clone()`: `.detach()` and `.data` copy nothing",
    )


def _joined(event: Snapshot, context: Context) -> Finding | None:
    grew = lists.where_it_grew(event)
    if not (grew or event.kept):
        return None
    # Where the view was taken says most, unless that is inside a library.
    is_near = event.kept is not None and event.kept.file in {site.file for site in event.stack}
    subject = context.subject
    context = Context(replace(event, culprit=grew or (event.kept if is_near else None)))
    return context.finding(
        f"{event.entries} entries of a list are one {event.view} tensor, so all have the values that were written last",
        label="this keeps the memory, and not its values",
        view=event.view,
        story=[*_changed(event), *step("used", _here(event), f"{subject} joined them here")],
        help="keep a `.clone()` of each entry, or a `.copy()` of an array",
    )


def _hooked(event: Snapshot, context: Context) -> Finding:
    return context.finding(
        f"a forward hook kept {article(event.view)} tensor, and {words.writer(event.writer)} then changed it in place",
        label="this keeps the memory, and not its values",
        view=event.view,
        story=[*_changed(event), *step("used", _here(event), "it was read here, with the later values")],
        help="keep a `.clone()` in the hook, or turn off `inplace=True` in the layer that follows",
    )


def _is_meant_to_last(site: Site) -> bool:
    """As `self.total += x` is, which names the data set's own member and gives no result."""
    for node in syntax.around(site):
        target = node.target if isinstance(node, ast.AugAssign) else node.value if isinstance(node, ast.Expr) else None
        if target and syntax.first_name(target) == "self":
            return True
    return False


def _item(event: Snapshot, context: Context) -> Finding | None:
    if (here := _here(event)) and _is_meant_to_last(here):
        return None
    return context.finding(
        f"`__getitem__` changes the data set's own memory with {words.writer(event.writer)}, "
        "so the same item differs each time it is fetched",
        label="this writes to the data set",
        view=event.view,
        story=step("made", event.block.made if event.block else None, "that memory was allocated here"),
        notes=["indexing and `torch.from_numpy` give views, and copy nothing"],
        help="take a `.clone()` of the item first, or a `.copy()` of an array, or use the out-of-place operator",
    )


def _optimizers(event: Snapshot, context: Context) -> Finding:
    story = step("changed", event.changed, "one optimizer stepped it here")
    return context.finding(
        f"two optimizers share {article(event.view)} tensor of state, so each one's steps change the other's",
        label="this shares the state's memory" if event.kept else "this steps the same state",
        view=event.view,
        story=[*story, *step("used", _here(event), "the other one stepped it here")],
        help="load `copy.deepcopy(optimizer.state_dict())`: `load_state_dict` does not clone the tensors",
    )


def _swapped(event: Snapshot, context: Context) -> Finding:
    story = step("kept", event.kept, "the view was taken here") + step("changed", event.changed, "and overwritten here")
    files = {site.file for site in event.stack}
    is_shuffle = event.changed is not None and event.changed.function == "shuffle"
    return context.finding(
        f"{article(event.view)} view was overwritten before it was copied, so its old values are lost",
        label="this copies the new values back",
        view=event.view,
        story=[told for told in story if told.frame.file in files and told.frame.line != _line(context)],
        notes=["indexing a tensor gives a view, where a list gives the value"],
        help="index with `torch.randperm(len(x))`: `random.shuffle` swaps views"
        if is_shuffle
        else "swap with a `.clone()`, as in `a[0], a[1] = a[1].clone(), a[0].clone()`",
    )


def _line(context: Context) -> int:
    return context.culprit.line if context.culprit else 0


def _protected(event: Snapshot, context: Context) -> Finding:
    story = step("kept", event.kept, "it was protected here")
    help = "write to a `.clone()`, or keep one, so that the two do not share memory"
    if event.writer:
        writer = context.call_name or words.writer(event.writer)
        message = f"{writer} changed a protected {event.view} tensor"
        return context.finding(message, label="this writes to its memory", view=event.view, story=story, help=help)
    has_escaped = event.block is not None and event.block.escaped is not None
    return context.finding(
        f"a protected {event.view} tensor has changed, by no operator or native call that was seen",
        label="its memory was handed out here" if has_escaped else "it was protected here",
        view=event.view,
        story=[*story, *step("used", _here(event), "the change was noticed here")],
        notes=["a memoryview, a ctypes array, a native thread or another process can write unseen"],
        help=help,
    )
