"""`explain` as a function, and the object that it returns."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import shutil
from collections.abc import Callable, Sequence
from typing import Any

from tensorsan.explainer import table
from tensorsan.explainer.compare import compare
from tensorsan.explainer.given import reachable
from tensorsan.explainer.observe import Outcome, observe
from tensorsan.explainer.results import Relation

_LEAST_WIDTH = 100


class Explanation:
    """Prints as a table. `relation`, `forward` and `backward` are the first expression's; `[n]` gives another's."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._observations = [outcome.observation for outcome in outcomes]
        self._agreements = [compare(outcomes[0], other) for other in outcomes[1:]]

    @property
    def relation(self) -> Relation:
        return self._observations[0].relation

    @property
    def forward(self) -> list[str]:
        return self._observations[0].forward

    @property
    def backward(self) -> list[str]:
        return self._observations[0].backward

    def __len__(self) -> int:
        return len(self._observations)

    def __getitem__(self, position: int) -> Explanation:
        return Explanation([Outcome(self._observations[position])])

    def __repr__(self) -> str:
        width = max(_LEAST_WIDTH, shutil.get_terminal_size().columns)
        return table.render(self._observations, self._agreements, width)

    def to_dict(self) -> dict[str, Any]:
        """What `explain --json` writes."""
        fields = "source relation forward backward base result bytes_allocated grad_fn modifies synchronizations"
        expressions = [
            {name: getattr(seen, name) for name in (*fields.split(), "kernels", "backward_kernels", "notes")}
            | {"layout": seen.layout and dataclasses.asdict(seen.layout)}
            for seen in self._observations
        ]
        comparisons = [dataclasses.asdict(agreement) for agreement in self._agreements]
        return {"schema": 1, "expressions": expressions, "comparisons": comparisons}


def explain(*expressions: Callable[[], object]) -> Explanation:
    """Runs each function once, as in `explain(lambda: a[b])`, and says what torch did.

    Several are shown side by side and compared with the first. No `.grad` changes, but an in-place call does take
    effect.
    """
    if not expressions or not all(map(callable, expressions)):
        raise TypeError("explain() takes functions without arguments, as in explain(lambda: a[b])")
    given = reachable({f"<function {at}>": function for at, function in enumerate(expressions)}, set())
    outcomes = []
    for at, expression in enumerate(expressions, 1):
        outcome = observe(_source(expression) or f"expression {at}", expression, given, len(expressions) > 1)
        if outcome.observation.modifies and at < len(expressions):
            outcome.observation.notes.append("the later expressions saw this change")
        outcomes.append(outcome)
    return Explanation(outcomes)


def _source(function: Any) -> str | None:
    """A lambda's body, or a function's name."""
    name = getattr(function, "__name__", None)
    if name != "<lambda>":
        return name and f"{name}()"
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError, TypeError):
        return None
    code = function.__code__
    lambdas = (node for node in ast.walk(tree) if isinstance(node, ast.Lambda))
    bodies = [node.body for node in lambdas if node.lineno == code.co_firstlineno]
    if len(bodies) > 1 and hasattr(code, "co_positions"):  # Python 3.11 and later.
        starts = {(line, column) for line, _, column, _ in code.co_positions() if column}
        bodies = [body for body in bodies if starts & _starts_in(body)]
    return ast.unparse(bodies[0]) if len(bodies) == 1 else None


def _starts_in(root: ast.expr) -> set[tuple[int, int]]:
    return {(node.lineno, node.col_offset) for node in ast.walk(root) if isinstance(node, ast.expr)}
