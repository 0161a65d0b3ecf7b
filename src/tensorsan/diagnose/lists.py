"""Tells from the source a list that grew while its one tensor was being written from one like `[x] * 3`."""

from __future__ import annotations

import ast

from tensorsan.diagnose import syntax
from tensorsan.events import Site, Snapshot

JOINS = ("stack", "cat", "concat", "concatenate", "vstack", "hstack", "dstack", "column_stack", "array", "asarray")


def _joined_at(site: Site) -> list[ast.expr]:
    calls = (node for node in syntax.around(site) if isinstance(node, ast.Call) and node.args)
    joins = [call for call in calls if syntax.last_name(call.func) in JOINS]
    return [call.args[0] for call in [each for each in joins if each.col_offset == site.position[1]] or joins]


def _loops_around(site: Site) -> list[ast.For | ast.AsyncFor | ast.While]:
    return [node for node in syntax.around(site) if isinstance(node, (ast.For, ast.AsyncFor, ast.While))]


def _made_by(given: ast.expr, tree: ast.Module) -> ast.expr:
    """What a variable was assigned, if that happens once, and without a `list()` around it."""
    if isinstance(given, ast.Name):
        assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
        values = [node.value for node in assignments if given.id in (getattr(t, "id", "") for t in node.targets)]
        given = values[0] if len(values) == 1 else given
    if isinstance(given, ast.Call) and syntax.last_name(given.func) in ("list", "tuple") and given.args:
        return given.args[0]
    return given


def _keeps_step(event: Snapshot) -> bool:
    """Whether each entry has had as many writes as the others, or all but the first."""
    return event.entries > 2 and (event.writes % event.entries == 0 or event.writes % (event.entries - 1) == 0)


def _adds_between_writes(event: Snapshot, added: Site, changed: Site) -> bool:
    loops = _loops_around(added)
    if loops and changed.file == added.file and loops[-1] in _loops_around(changed):
        return True
    # The writer may be in a function that the loop calls, or the loop in one that calls both.
    calls = sum(isinstance(node, ast.Call) for loop in loops[-1:] for each in loop.body for node in ast.walk(each))
    return _keeps_step(event) and changed.function != added.function and (calls > 1 or not loops)


def _collects_results(event: Snapshot, made: ast.expr, here: Site, changed: Site) -> Site | None:
    """For a generator or a comprehension, of which each round gives the tensor that it has just written."""
    if not _keeps_step(event) or not isinstance(made, (ast.Call, ast.ListComp)):
        return None
    nodes = (node for loop in _loops_around(changed)[-1:] for node in ast.walk(loop))
    if given := next((node for node in nodes if isinstance(node, ast.Yield)), None):
        return syntax.site_of(given, changed)
    writes_inside = changed.function != here.function or syntax.holds(made, changed.position[0])
    is_of_calls = isinstance(made, ast.ListComp) and isinstance(made.elt, ast.Call)
    return syntax.site_of(made, here) if is_of_calls and writes_inside else None


def where_it_grew(event: Snapshot) -> Site | None:
    """The line that has added the entries one by one, if the source shows one."""
    here, changed = next(iter(event.stack), None), event.changed
    if not (here and changed):
        return None
    tree = syntax.tree_of(here)
    for given in _joined_at(here):
        additions = [syntax.site_of(call, here) for call in syntax.additions(tree, syntax.last_name(given))]
        # Another function may have a list of the same name.
        for added in sorted(additions, key=lambda site: site.function != here.function):
            if event.kept or _adds_between_writes(event, added, changed):
                return added
        if collected := _collects_results(event, _made_by(given, tree), here, changed):
            return collected
    return None
