"""Follows the statements of one scope in order, through branches and two turns of each loop."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import replace

from tensorsan.lint.python import inference, writes
from tensorsan.lint.python.calls import CallEvaluator
from tensorsan.lint.python.expressions import Outer
from tensorsan.lint.python.index import Function, dotted, last_name
from tensorsan.lint.python.module import Module
from tensorsan.lint.python.scope import Scope, keep
from tensorsan.lint.python.values import OTHER, UNKNOWN, Kind, Value, described, grown, join
from tensorsan.lint.python.variables import Meeting

_CHECKED_DENSE = frozenset({"dense", "contiguous"})


class Flow:
    def __init__(self, module: Module, node: ast.Module | Function, outer: Outer) -> None:
        self.module = module
        self.scope = Scope(module, node)
        self.evaluator = CallEvaluator(self.scope, outer)
        self.evaluate = self.evaluator.evaluate
        self.addresses = self.evaluator.addresses
        self.reachable = True
        self.jumps: dict[type[ast.stmt], Meeting] = {}
        self.inner: dict[Function | ast.ClassDef, None] = {}

    def run(self) -> dict[str, Value]:
        """Checks the scope and those inside it, and gives the types of its variables."""
        if isinstance(function := self.scope.node, Function):
            self._parameters(function)
        self._block(self.scope.node.body)
        self.addresses.finish()
        own = {name: described(value) for name, value in self.scope.variables.items()}
        inside = ChainMap(own) if isinstance(self.scope.node, ast.Module) else self.evaluator.outer.new_child(own)
        for definition in self.inner:
            _check_definition(self.module, definition, inside)
        return own

    def _parameters(self, function: Function) -> None:
        arguments = function.args
        positional = arguments.posonlyargs + arguments.args
        defaults = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
        for parameter in positional + arguments.kwonlyargs:
            value = inference.from_annotation(parameter.annotation, self.module)
            default = defaults.get(parameter)
            if value is UNKNOWN and isinstance(default, ast.Constant) and default.value is not None:
                value = self.evaluate(default)
            self.scope.variables[parameter.arg] = OTHER if parameter.arg in ("self", "cls") else value
        for rest in filter(None, (arguments.vararg, arguments.kwarg)):
            items = inference.from_annotation(rest.annotation, self.module)
            self.scope.variables[rest.arg] = Value(Kind.OTHER, parts=(items,))

    def _block(self, body: Iterable[ast.stmt]) -> None:
        for statement in body:
            if not self.reachable:
                return
            self.scope.statement = statement
            getattr(self, f"_{type(statement).__name__.lower()}", self.evaluator.inspect_children)(statement)

    def _meeting(self) -> Meeting:
        return Meeting(self.scope.variables)

    def _arrive(self, meeting: Meeting) -> Meeting:
        return meeting.arrive() if self.reachable else meeting

    def _branches(self, bodies: Iterable[list[ast.stmt]]) -> None:
        end = self._meeting()
        for body in bodies:
            start, self.reachable = self._meeting().arrive(), True
            self._block(body)
            self._arrive(end)
            start.go_on()
        self.reachable = end.go_on()

    def _expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)
        writes.check_statement(self.scope, node.value, self.evaluator.values)

    def _assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.evaluator.bind(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        declared = inference.from_annotation(node.annotation, self.module)
        value = self.evaluate(node.value) if node.value else declared
        self.evaluator.bind(node.target, replace(value, kind=declared.kind) if value.kind is Kind.UNKNOWN else value)

    def _augassign(self, node: ast.AugAssign) -> None:
        value = self.evaluate(node.value)
        if isinstance(node.target, ast.Subscript):
            self.evaluator.bind(node.target, value)
            return
        current = self.evaluate(node.target)
        if current.strided and isinstance(node.target, ast.Name):
            writes.check_write(self.scope, node, node.target, current)
        elif value.kind in (Kind.LIST, Kind.TUPLE):
            if not current.owners:
                keep(value)
            self.evaluator.bind(node.target, grown(current, join(*value.parts)))

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.evaluator.unbind(target, "is deleted")

    def _global(self, node: ast.Global | ast.Nonlocal) -> None:
        self.scope.outer_names.update(node.names)

    _nonlocal = _global

    def _return(self, node: ast.Return) -> None:
        if node.value:
            self.addresses.give_back(self.evaluate(node.value), node)
        self.reachable = False

    def _raise(self, node: ast.Raise) -> None:
        # An exception's arguments are for its message.
        self.evaluator.inspect_children(node.exc if isinstance(node.exc, ast.Call) else node)
        self.reachable = False

    def _break(self, node: ast.Break | ast.Continue) -> None:
        if meeting := self.jumps.get(type(node)):
            meeting.arrive()
        self.reachable = False

    _continue = _break

    def _assert(self, node: ast.Assert) -> None:
        self.evaluator.inspect_children(node)
        self._assume(node.test, True)

    def _assume(self, test: ast.expr, holds: bool) -> None:
        """Learns from `isinstance(x, ...)` and `x.is_contiguous()`."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            self._assume(test.operand, not holds)
        elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == holds:
            for operand in test.values:
                self._assume(operand, holds)
        elif isinstance(test, ast.Call) and holds:
            name = last_name(test.func)
            if name == "is_contiguous" and isinstance(test.func, ast.Attribute) and not test.keywords:
                self.evaluator.learn(test.func.value, Kind.TENSOR, _CHECKED_DENSE)
            elif name == "is_tensor" and test.args:
                self.evaluator.learn(test.args[0], Kind.TENSOR)
            elif name == "isinstance" and len(test.args) == 2 and (variable := dotted(test.args[0])):
                kind = inference.from_annotation(test.args[1], self.module).kind
                self.scope.variables[variable] = replace(self.evaluator.lookup(variable) or UNKNOWN, kind=kind)

    def _if(self, node: ast.If) -> None:
        end = self._meeting()
        # A chain of `elif` is followed in a loop, since it can be longer than Python lets calls nest.
        rest: list[ast.stmt] = [node]
        while len(rest) == 1 and isinstance(current := rest[0], ast.If):
            self.scope.statement = current
            self.addresses.inspect(self.evaluate(current.test))
            otherwise = self._meeting().arrive()
            self._assume(current.test, True)
            self._block(current.body)
            self._arrive(end)
            self.reachable, rest = otherwise.go_on(), current.orelse
            self._assume(current.test, False)
        self._block(rest)
        self.reachable = self._arrive(end).go_on()

    def _for(self, node: ast.For | ast.AsyncFor) -> None:
        self._loop(node, self.evaluator.turns(node, node.target, node.iter))

    _asyncfor = _for

    def _while(self, node: ast.While) -> None:
        self.addresses.inspect(self.evaluate(node.test))
        counter = ast.copy_location(ast.Name("<turn>", ast.Store()), node)
        self._loop(node, self.evaluator.turns(node, counter, ast.Constant(None)))

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, turns: Iterable[None]) -> None:
        outer_jumps, before, end = self.jumps, self._meeting().arrive(), self._meeting()
        for _ in turns:
            self.jumps = {ast.Break: end, ast.Continue: self._meeting()}
            self._block(node.body)
            self.reachable = self._arrive(self.jumps[ast.Continue]).go_on()
            self.scope.statement = node
        self.jumps = outer_jumps
        self.reachable = self.reachable or before.go_on()  # The loop may have had no turn.
        self._block(node.orelse)
        self.reachable = self._arrive(end).go_on()

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        for item in node.items:
            value = self.evaluate(item.context_expr)
            if item.optional_vars:
                self.evaluator.bind(item.optional_vars, Value(holds=value.holds))
        self._block(node.body)
        self.reachable = self.reachable or isinstance(node.body[-1], ast.Raise)  # It may have been caught.

    _asyncwith = _with

    def _try(self, node: ast.Try) -> None:
        self._branches([node.body + node.orelse, *(handler.body for handler in node.handlers)])
        reachable, self.reachable = self.reachable, True
        self._block(node.finalbody)
        self.reachable = self.reachable and reachable

    _trystar = _try

    def _match(self, node: ast.Match) -> None:
        self.evaluate(node.subject)
        self._branches([*(case.body for case in node.cases), []])

    def _functiondef(self, node: Function | ast.ClassDef) -> None:
        if not isinstance(self.scope.node, ast.Module):
            self.scope.variables[node.name] = Value(Kind.OTHER, addresses=self.evaluator.capture(node))
        self.inner[node] = None

    _asyncfunctiondef = _classdef = _functiondef


def _check_definition(module: Module, node: Function | ast.ClassDef, outer: Outer) -> None:
    if not module.has_suspect(node):
        return
    if isinstance(node, Function):
        Flow(module, node, outer).run()
        return
    # What the class declares and its constructor assigns holds in its other methods.
    fields: dict[str, Value] = {}
    outer = ChainMap(fields, outer.maps[-1])  # Only the globals: in a method, `self` is another object.
    for item in node.body:
        if isinstance(item, ast.AnnAssign):
            fields[f"self.{dotted(item.target)}"] = inference.from_annotation(item.annotation, module)
    definitions = [item for item in node.body if isinstance(item, Function | ast.ClassDef)]
    for item in sorted(definitions, key=lambda item: item.name != "__init__"):
        if isinstance(item, Function) and item.name == "__init__":
            assigned = Flow(module, item, outer).run()
            fields |= {name: value for name, value in assigned.items() if name.startswith("self.")}
        else:
            _check_definition(module, item, outer)
