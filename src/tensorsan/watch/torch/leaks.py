"""`--leaks`: finds what holds the memory that has grown. detect/growth.h says when."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

import torch

from tensorsan.events import Leak
from tensorsan.watch import _core, evidence
from tensorsan.watch.torch import holders
from tensorsan.watch.torch.holders import Held, Holder

LEAST_STEPS = 8
LEAST_BYTES = 8 << 20
URGENT_BYTES = 1 << 30  # The program may be killed before it ends, so a graph of this size gets a note at once.
MOST_USED = 1 / 4  # Of a storage that counts as held by a small view.
MAX_CANDIDATES = 32
MAX_NODES = 50_000
MAX_WATCHES = 64


@dataclass
class _Suspect:
    """A graph that has grown. It is no leak if backward goes on to use it up."""

    leak: Leak
    watch: int
    passes_while_growing: int = 0


_suspects: dict[tuple[str, str], _Suspect] = {}
_used_up: set[tuple[str, str]] = set()
_reported: set[str] = set()
_watches = itertools.cycle(range(MAX_WATCHES))


def on_growth() -> None:
    with torch._C.DisableTorchFunction():
        found = holders.find()
        saved = _core.saved_storages()
        graphs = _graphs(found) if len(saved) >= LEAST_STEPS else []
        nodes = {number for graph in graphs for number in graph.names}
        _look_at_views(found, {storage for node, storage, _, _ in saved if node in nodes})
        reachable = {held.storage for holder in found for held in holder.tensors if _is_wanted(held)}
        _look_at_graphs(graphs, [each for each in saved if each[1] not in reachable])


def _is_wanted(held: Held) -> bool:
    """Whether the program would hold the storage without any graph too."""
    return held.bytes > held.storage_bytes * MOST_USED or _node_of(held.tensor) is None


def _look_at_views(found: list[Holder], saved: set[int]) -> None:
    used: dict[int, dict[int, int]] = defaultdict(dict)
    for held in (held for holder in found for held in holder.tensors):
        used[held.storage][held.data] = max(held.bytes, used[held.storage].get(held.data, 0))

    def is_pinned(held: Held) -> bool:
        return held.storage not in saved and used_bytes[held.storage] <= held.storage_bytes * MOST_USED

    used_bytes = {storage: sum(views.values()) for storage, views in used.items()}
    for holder in sorted(found, key=lambda holder: -len(holder.tensors)):
        pinned = {held.storage: held for held in holder.tensors if is_pinned(held)}
        total, needed = sum(held.storage_bytes for held in pinned.values()), sum(map(used_bytes.__getitem__, pinned))
        if len(pinned) < LEAST_STEPS or total - needed < LEAST_BYTES or holder.is_bounded:
            continue
        saved |= pinned.keys()  # One holder is enough for each storage.
        if holder.name in _reported:
            continue
        _reported.add(holder.name)
        taken, made, device = _core.sites_of_view(next(reversed(pinned.values())).tensor)
        leak = Leak(
            holder=holder.name, steps=len(pinned), bytes=total, needed=needed, made=evidence.site(made), device=device
        )
        evidence.forward(replace(leak, culprit=evidence.site(taken or made)))


def _node_of(tensor: Any) -> Any:
    """Asking a view may make a new node, and so change the order of backward."""
    return (tensor._base if tensor._is_view() else tensor).grad_fn


class _Graph:
    """All the nodes that a holder keeps alive."""

    def __init__(self, holder: Holder, roots: list[Any]) -> None:
        self.holder, self.root = holder, max(roots, key=lambda node: node._sequence_nr())
        self.names: dict[int, str] = {}  # By sequence number.
        self.separate = 0
        uses: Counter[int] = Counter()
        for root in reversed(roots):
            waiting, own, is_separate = [root], set(), True
            while waiting and len(self.names) < MAX_NODES:
                node = waiting.pop()
                if type(node).__name__ == "AccumulateGrad":
                    uses[node.variable._cdata] += 1
                elif (number := node._sequence_nr()) in self.names:
                    is_separate &= number in own
                else:
                    self.names[number] = type(node).__name__
                    own.add(number)
                    waiting += [inner for inner, _ in node.next_functions if inner is not None]
            self.separate += is_separate and bool(own)
        # The layers of a deep model each use parameters of their own, and the steps of a loop use the same again.
        self.repeats = max(self.separate, *uses.values(), 0)
        self.line = _core.forward_site(self.root._sequence_nr())
        alike = (number for number, name in self.names.items() if name == type(self.root).__name__)
        # The variable that carries the graph from step to step has a node in it from each step.
        self.rounds = sum(_core.forward_site(number) == self.line for number in alike) if self.line else 0

    @property
    def steps(self) -> int:
        return self.rounds if self.rounds >= LEAST_STEPS else self.repeats


def _graphs(found: list[Holder]) -> list[_Graph]:
    rooted = [(holder, [node for held in holder.tensors if (node := _node_of(held.tensor))]) for holder in found]
    candidates = sorted((each for each in rooted if each[1] and not each[0].is_bounded), key=lambda each: -len(each[1]))
    return [_Graph(*each) for each in candidates[:MAX_CANDIDATES]]


def _look_at_graphs(graphs: list[_Graph], hidden: list[tuple[int, int, int, Any]]) -> None:
    """`hidden` is what is saved, apart from what the program holds anyway."""
    claimed: set[int] = set()
    for graph in sorted(graphs, key=lambda graph: (-min(graph.rounds, graph.repeats), -len(graph.holder.tensors))):
        own = [each for each in hidden if each[0] in graph.names and each[1] not in claimed]
        storages = {storage: (size, site) for _, storage, size, site in own}
        if graph.repeats < LEAST_STEPS or len(storages) < LEAST_STEPS:
            continue
        claimed |= storages.keys()
        by_line: Counter[Any] = Counter()
        for size, site in storages.values():
            by_line[site] += size
        leak = Leak(holder=graph.holder.name, steps=graph.steps, bytes=by_line.total(), is_graph=True)
        leak.made = evidence.site(by_line.most_common(1)[0][0])
        leak.culprit = evidence.site(graph.line) or leak.made
        leak.device = _core.sites_of_view(graph.holder.tensors[-1].tensor)[2]
        _suspect(leak, sorted(number for number, *_ in own))


def _suspect(leak: Leak, numbers: list[int]) -> None:
    _drop_used_up()
    key = leak.holder, leak.culprit.file if leak.culprit else ""
    if key in _used_up:
        return
    if key not in _suspects:
        _suspects[key] = _Suspect(leak, next(_watches))
        _core.watch_nodes(_suspects[key].watch, numbers[0], numbers[len(numbers) // 2] or 1)
    suspect = _suspects[key]
    if leak.bytes > suspect.leak.bytes:
        suspect.leak, suspect.passes_while_growing = leak, _core.watched_nodes(suspect.watch)[0]
    if leak.bytes >= URGENT_BYTES:
        evidence.forward(replace(leak, note=True))


def _drop_used_up() -> None:
    for key in [key for key, suspect in _suspects.items() if _core.watched_nodes(suspect.watch)[1]]:
        _used_up.add(key)
        del _suspects[key]


def settle(is_cut_short: bool) -> None:
    """The graphs that backward has not used by now were kept for nothing, unless the program goes on unseen."""
    if _core.restart_growth():
        on_growth()
    _drop_used_up()
    _reported.clear()
    while _suspects:
        suspect = _suspects.pop(next(iter(_suspects)))
        passes = _core.watched_nodes(suspect.watch)[0]
        # With `retain_graph`, each step's pass runs back through all the earlier steps.
        if suspect.leak.bytes >= LEAST_BYTES and (not passes or suspect.passes_while_growing >= LEAST_STEPS // 2):
            evidence.forward(replace(suspect.leak, is_retained=bool(passes), note=is_cut_short and not passes))
