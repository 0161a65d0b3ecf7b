"""Maps the lines of a module that Inductor has generated to the lines of the program."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorsan.watch.compiled import traces
from tensorsan.watch.compiled.graph import Graph, Step

Sites = dict[tuple[int, int], int]  # By line, and by the argument of its kernel from 1 on, or 0.

MAX_FUSED = 8
_INPUT = re.compile(r"arg(\d+)_1|primals_(\d+)")  # AOTAutograd's names, from 0 and from 1.
_SOURCE_NODES = re.compile(r"# .*Source Nodes: \[(.*?)\]")
_KERNEL_CALL = re.compile(r"\s*(?:cpp|triton)_\w*?fused(\w+?)\d+(?:\.run)?\(")
_OTHER_CALL = re.compile(r"extern_kernels\.|torch\.ops\.|aten\.|\.run\(")
# What a kernel's name calls some operations.
_ALIASES = {
    "getitem": ("index", "slice", "select"),
    "setitem": ("copy", "index_put"),
    "truediv": ("div",),
    "square": ("pow",),
    "iadd": ("add",),
    "isub": ("sub",),
    "imul": ("mul",),
}


def sites(graph: Graph, path: str, linemap: Sequence[tuple[int, str]]) -> Sites:
    """Inductor's `linemap` gives, from a line on, the trace of the last node that went into that line."""
    if not linemap:
        return {}
    starts, given = zip(*linemap, strict=True)
    current = _current_traces(graph, set(filter(None, given)))
    calls = {step.name: step for step in graph.steps if step.is_call}
    # The nodes that AOTAutograd adds have no trace. Most of them write a changed input back.
    current[""] = next((step.trace for step in reversed(calls.values()) if step.writes), "")
    with open(path, encoding="utf-8") as file:
        lines = list(enumerate(file, 1))[starts[0] - 1 :]
    found: Sites = {}
    commented: list[Step] = []
    for number, text in lines:
        if comment := _SOURCE_NODES.search(text):
            commented = [calls[name] for name in comment[1].split(", ") if name in calls]
        elif re.search(r"\w\(", text):
            kernel, trace = _KERNEL_CALL.match(text), given[bisect.bisect_right(starts, number) - 1] or ""
            is_call = kernel or _OTHER_CALL.search(text)
            own = current.get(trace) or (commented[-1].trace if commented else "")
            own = own or (_only_trace_named_in(text, graph) if is_call else "")
            others = (commented or _named_in(kernel[1], graph, own)) if kernel else []
            fused = tuple(dict.fromkeys(step.trace for step in others if step.trace != own))[:MAX_FUSED]
            found[number, 0] = traces.site_of(own, fused, (path, number))
            for place, argument in enumerate(text[kernel.end() :].split(", "), 1) if kernel else ():
                if kernel and (user := _first_user(graph, argument, kernel[1])):
                    rest = tuple(each for each in (own, *fused) if each != user.trace)
                    found[number, place] = traces.site_of(user.trace, rest, (path, number))
            if is_call:
                commented = []
                if trace and not own:
                    graph.skip("the lines of some kernels", "Inductor has them from a cache that other code has filled")
        elif text.startswith(("def benchmark", "def get_args")):
            break
    return found


def _current_traces(graph: Graph, given: set[str]) -> dict[str, str]:
    """A cache holds the traces of the program that filled it. Lines may have moved since, or be another file's."""
    known = dict.fromkeys(step.trace for step in graph.all_steps)
    if given <= known.keys():
        return {trace: trace for trace in given}
    alike: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for trace in known:
        alike[traces.wording(trace)].append(trace)
    current = {}
    for trace in sorted(given, key=lambda each: [place.line for place in traces.places(each)]):
        if candidates := alike[traces.wording(trace)]:
            current[trace] = candidates.pop(0) if len(candidates) > 1 else candidates[0]
    return current


def _is_named_in(kernel: str, step: Step) -> bool:
    names = _ALIASES.get(step.operation, (step.operation.strip("_"),))
    return step.is_call and any(f"_{name}_" in kernel for name in names)


def _first_user(graph: Graph, argument: str, kernel: str) -> Step | None:
    """For an argument that is an input of the graph, the kernel's first step that it gets to."""
    named = _INPUT.match(argument)
    place = int(named[1] or int(named[2]) - 1) if named else len(graph.inputs)
    waiting = list(graph.inputs[place].users) if place < len(graph.inputs) else []
    others = []
    while waiting:
        step = graph.steps[waiting.pop(waiting.index(min(waiting)))]
        if step.storage and not step.writes and step.storage == graph.inputs[place].storage:
            waiting += step.users  # A view reads nothing.
        elif _is_named_in(kernel, step):
            return step
        else:
            others.append(step)
    return others[0] if len(others) == 1 and others[0].is_call else None  # It was decomposed, and has another name.


def _only_trace_named_in(text: str, graph: Graph) -> str:
    """Two different programs can come to the same graph, and so share a cache's entry. The operations still tell."""
    called = re.sub(r"\W", "_", text.partition("(")[0]) + "_"
    named = {step.trace for step in graph.steps if _is_named_in(called, step)}
    return named.pop() if len(named) == 1 else ""


def _named_in(kernel: str, graph: Graph, last: str) -> Iterator[Step]:
    """A C++ kernel has no comment, but its name lists the operations that it was made from."""
    ends = graph.steps_by_trace.get(last, [])
    waiting, seen = list(ends[-1:]), set(ends[-1:])
    while waiting and len(seen) < 8 * MAX_FUSED:
        yield (step := waiting.pop(0))
        for source in (graph.steps[index] for index in step.sources):
            if source not in seen and _is_named_in(kernel, source):
                seen.add(source)
                waiting.append(source)
