"""Chooses the parts of a compiled graph that may have its fault. Each costs a compilation, so they are few."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tensorsan.repro.build import Plan
from tensorsan.repro.code import unknowns
from tensorsan.repro.plans import history
from tensorsan.repro.tape import Memory, Step, Tape

NEARBY_STEPS = 12


def plans(tape: Tape) -> Iterator[Plan]:
    steps = [step for step in tape.steps if not unknowns(step.code)]
    at_line = [step for step in steps if step.site]
    earlier = history(steps, at_line, lambda step: step.inputs[:1])[::-1]
    choices = dict.fromkeys(map(tuple, (at_line, earlier[-NEARBY_STEPS:], earlier, steps)))
    has_backward = bool(tape.compilation and tape.compilation.has_backward)
    aliased = _has_aliased_inputs(tape.steps)
    for rough, chosen in itertools.product((True, False), choices):
        yield Plan(chosen, rough, aliased, uninitialized=True, has_backward=has_backward)


def _has_aliased_inputs(steps: list[Step]) -> bool:
    """Otherwise a dropped view must not turn into a second input on the same storage, which compiles differently."""
    given: dict[object, Memory] = {}
    made: set[object] = set()
    for step in steps:
        given |= {tensor.key: tensor.memory for tensor in step.inputs if tensor.key not in made}
        made |= {tensor.key for tensor in step.outputs}
    return len(set(given.values())) < len(given)
