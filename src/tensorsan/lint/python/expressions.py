"""Evaluates expressions to what is known of their values. Calls are in calls.py."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorsan.lint.python import inference, writes
from tensorsan.lint.python.addresses import Addresses
from tensorsan.lint.python.index import dotted, last_name
from tensorsan.lint.python.scope import Scope, keep
from tensorsan.lint.python.values import (
    NUMBER,
    OTHER,
    UNKNOWN,
    Address,
    Cause,
    Kind,
    Value,
    container,
    described,
    fresh,
    grown,
    join,
)
from tensorsan.lint.python.variables import Meeting
from tensorsan.lint.source import MOST_DEPTH, TooDeep

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Outer = ChainMap[str, Value]

# Of nested loops, the innermost are followed for more than one turn, while those around them are on their first.
MOST_UNROLLED = 4


class Evaluator:
    def __init__(self, scope: Scope, outer: Outer) -> None:
        self.scope = scope
        self.module = scope.module
        self.outer = outer  # What is known of the names of enclosing scopes.
        self.addresses = Addresses(scope)
        self.values: dict[ast.expr, Value] = {}
        self.unrolled = 0
        self.depth = 0

    def evaluate(self, node: ast.expr) -> Value:
        visit = getattr(self, f"_{type(node).__name__.lower()}", self.inspect_children)
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise TooDeep
        value: Value = visit(node)
        self.depth -= 1
        self.values[node] = value
        return value

    def lookup(self, name: str) -> Value | None:
        return (self.scope.variables.get(name) or self.outer.get(name)) if name else None

    def learn(self, node: ast.expr, kind: Kind, facts: frozenset[str] = frozenset()) -> None:
        """Notes what a use of a variable shows it to be."""
        if (name := dotted(node)) and (value := self.lookup(name) or UNKNOWN).kind in (Kind.UNKNOWN, kind):
            self.scope.variables[name] = replace(value, kind=kind, facts=value.facts | facts)

    def bind(self, target: ast.expr, value: Value, how: str = "is rebound") -> None:
        if isinstance(target, ast.Tuple | ast.List):
            exact = len(value.parts) == len(target.elts)
            rest = self.elements(value, unroll=False)[0]
            for at, element in enumerate(target.elts):
                self.bind(element, value.parts[at] if exact else rest, how)
        elif isinstance(target, ast.Starred):
            self.bind(target.value, container(Kind.LIST, [value]), how)
        elif isinstance(target, ast.Name):
            self.unbind(target, how)
            self.scope.variables[target.id] = value
            if target.id in self.scope.outer_names:
                keep(value)
                self.addresses.store(value, target.id)
            elif target.id != "_":
                self.addresses.name(value)
        elif isinstance(target, ast.Subscript):
            base = self.evaluate(target.value)
            self.addresses.inspect(key := self.evaluate(target.slice))
            if key.kind is Kind.TENSOR and not base.strided:
                keep(key)  # It may be a key from now on.
            writes.check_store(self.scope, target, base)
            if value.addresses or not base.strided:
                self._put(target.value, base, value, last_name(target.value))
        elif isinstance(target, ast.Attribute):
            self._put(target.value, self.evaluate(target.value), value, target.attr)
            if name := dotted(target):
                self.scope.variables[name] = replace(described(value), addresses=value.addresses)

    def unbind(self, target: ast.Name, how: str) -> None:
        variables = self.scope.variables
        for allocation in (variables.get(target.id) or UNKNOWN).holds:
            allocation.dropped = (target, f"`{target.id}` {how}")
        variables[target.id] = None
        variables.remove_fields(target.id)

    def _put(self, node: ast.expr, holder: Value, value: Value, field: str) -> None:
        """`value` goes into the container or object `node`."""
        name = dotted(node)
        private = bool(holder.owners) and all(not a.kept and self.scope.holders(a) == {name} for a in holder.owners)
        if private:
            self.addresses.name(value)
        else:
            keep(value)
            self.addresses.store(value, field)
        if name and name != "self" and (value.addresses or holder.kind is Kind.LIST or (private and value.holds)):
            # What has been through a call is done with, and is likely being overwritten for the next one.
            waiting = frozenset(address for address in holder.addresses if not address.passed)
            parts = tuple(replace(part, addresses=part.addresses & waiting) for part in holder.parts)
            self.scope.variables[name] = grown(replace(holder, addresses=waiting, parts=parts), value)

    def elements(self, iterable: Value, unroll: bool = True) -> Sequence[Value]:
        """What a loop's variable is on each turn. Two turns show whatever one turn does to the next."""
        if iterable.parts:
            parts = iterable.parts
        elif iterable.strided:
            parts = (replace(iterable, scalar=True, facts=frozenset()),)
        else:
            parts = (Value(holds=iterable.holds),)
        if not unroll or self.unrolled >= MOST_UNROLLED:
            return [join(*parts)]
        return parts * 2 if len(parts) == 1 and iterable.kind is not Kind.TUPLE else parts

    def turns(self, loop: ast.AST, target: ast.expr, iterable: ast.expr) -> Iterator[None]:
        """Binds `target` for each turn of a loop."""
        value = self.evaluate(iterable)
        held = f"<loop {id(target)}>"
        self.scope.variables[held] = Value(holds=value.holds)
        repeats = self._may_repeat(loop)
        elements = self.elements(value, repeats)
        outside = self.unrolled
        for turn, element in enumerate(elements):
            self.unrolled = MOST_UNROLLED if turn else outside + repeats
            self.bind(target, element, "is rebound on the next turn of the loop")
            yield
        self.unrolled = outside
        self.scope.variables[held] = None

    def _may_repeat(self, loop: ast.AST) -> bool:
        return self.unrolled < MOST_UNROLLED and self.module.loops_inside(loop) < MOST_UNROLLED

    def again(self, node: ast.expr) -> Value:
        """Its value on a second turn."""
        if not self._may_repeat(node):
            return self.values[node]
        outside, self.unrolled = self.unrolled, MOST_UNROLLED
        value = self.evaluate(node)
        self.unrolled = outside
        return value

    def capture(self, function: ast.AST) -> frozenset[Address]:
        """An inner function keeps the tensors that it mentions, and carries the addresses."""
        captured = list(filter(None, map(self.scope.variables.get, self.module.mentioned(function))))
        for value in captured:
            keep(value)
        return frozenset().union(*(value.addresses for value in captured))

    def inspect_children(self, node: ast.AST) -> Value:
        """For a node with no rule of its own, which can only look at the addresses in it."""
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.addresses.inspect(self.evaluate(child))
        return UNKNOWN if isinstance(node, ast.Await) else OTHER

    def _constant(self, node: ast.Constant) -> Value:
        return NUMBER if isinstance(node.value, int | float) else OTHER

    def _name(self, node: ast.Name) -> Value:
        return self.lookup(node.id) or UNKNOWN

    def _starred(self, node: ast.Starred) -> Value:
        return self.evaluate(node.value)

    def _namedexpr(self, node: ast.NamedExpr) -> Value:
        self.bind(node.target, value := self.evaluate(node.value))
        return value

    def _tuple(self, node: ast.Tuple) -> Value:
        return container(Kind.TUPLE, map(self.evaluate, node.elts))

    def _list(self, node: ast.List) -> Value:
        return fresh(node, Cause.CONTAINER, container(Kind.LIST, map(self.evaluate, node.elts)))

    def _set(self, node: ast.Set) -> Value:
        return replace(container(Kind.OTHER, map(self._key, node.elts)), parts=())

    def _key(self, node: ast.expr) -> Value:
        self.addresses.inspect(value := self.evaluate(node))
        return Value(holds=value.holds)

    def _dict(self, node: ast.Dict) -> Value:
        keys = [self._key(key) for key in node.keys if key]
        whole = container(Kind.OTHER, [*keys, *(items := [self.evaluate(item) for item in node.values])])
        return fresh(node, Cause.CONTAINER, replace(whole, parts=(join(*items),) if items else ()))

    def _ifexp(self, node: ast.IfExp) -> Value:
        self.addresses.inspect(self.evaluate(node.test))
        return join(self.evaluate(node.body), self.evaluate(node.orelse))

    def _boolop(self, node: ast.BoolOp) -> Value:
        return join(*map(self.evaluate, node.values))

    def _compare(self, node: ast.Compare) -> Value:
        operands = [self.evaluate(operand) for operand in (node.left, *node.comparators)]
        for operand in operands:
            self.addresses.inspect(operand)
        plain = isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn)
        return NUMBER if plain else inference.operation(node, operands)

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        self.addresses.inspect(operand := self.evaluate(node.operand))
        return NUMBER if isinstance(node.op, ast.Not) else inference.operation(node, [operand])

    def _binop(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if Kind.LIST not in (left.kind, right.kind) and (addresses := left.addresses | right.addresses):
            distance = isinstance(node.op, ast.Sub) and (right.addresses or not _is_plain_number(node.right, right))
            if isinstance(node.op, ast.Add | ast.Sub) and not distance:
                return Value(Kind.NUMBER, addresses=addresses)
            self.addresses.inspect(Value(addresses=addresses))
            return NUMBER
        if isinstance(node.op, ast.LShift) and left.kind is Kind.NUMBER:
            return NUMBER
        if isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor) and right.kind is Kind.NUMBER:
            self.learn(node.left, Kind.NUMBER)  # A set of bits.
            left = self.evaluate(node.left) if dotted(node.left) else left
        return inference.operation(node, [left, right])

    def _attribute(self, node: ast.Attribute) -> Value:
        base = self.evaluate(node.value)
        if node.attr == "data" and last_name(node.value) == "ctypes":
            return self.addresses.take(node, base)
        if node.attr == "grad_fn" and self.module.uses_torch:
            self.learn(node.value, Kind.TENSOR)
        return self.lookup(dotted(node)) or inference.attribute(base, node.attr)

    def _subscript(self, node: ast.Subscript) -> Value:
        base, index = self.evaluate(node.value), self.evaluate(node.slice)
        self.addresses.inspect(index)
        may_select = index.strided or (index.kind is not Kind.NUMBER and "mask" in index.facts)
        if base.kind is Kind.UNKNOWN and may_select:
            use = writes.strongest_use(self.module, self.scope.node, dotted(node.value))
            if use >= writes.Use.NO_CONTAINER:
                base = replace(base, facts=base.facts | {"array"})
        return inference.subscript(node, base, index, self.module)

    def _lambda(self, node: ast.Lambda) -> Value:
        carried = self.capture(node)
        outside = Meeting(self.scope.variables).arrive()
        for argument in ast.iter_child_nodes(node.args):
            if isinstance(argument, ast.arg):
                self.scope.variables[argument.arg] = UNKNOWN
        result = self.evaluate(node.body)
        outside.go_on()
        return Value(Kind.OTHER, facts=frozenset({"function"}), addresses=carried, parts=(result,))

    def _yield(self, node: ast.Yield) -> Value:
        if node.value:
            self.addresses.use(value := self.evaluate(node.value), node)
            keep(value)
        return UNKNOWN

    def _comprehension(self, node: Comprehension) -> Value:
        variables = self.scope.variables
        own = {name.id for loop in node.generators for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
        aliases = {name: f"<shadowed {id(node)} {name}>" for name in own}
        for name, alias in aliases.items():
            variables[alias] = variables.get(name)
        parts = list(self._results(node, node.generators))
        for name, alias in aliases.items():
            variables[name], variables[alias] = variables.get(alias), None
        whole = container(Kind.LIST if isinstance(node, ast.ListComp | ast.GeneratorExp) else Kind.OTHER, parts)
        if isinstance(node, ast.GeneratorExp):
            return replace(whole, holds=frozenset(a for a in whole.holds if self.scope.holders(a)))
        return fresh(node, Cause.CONTAINER, whole)

    _listcomp = _setcomp = _dictcomp = _generatorexp = _comprehension

    def _results(self, node: Comprehension, loops: list[ast.comprehension]) -> Iterator[Value]:
        if loops:
            for _ in self.turns(node, loops[0].target, loops[0].iter):
                for condition in loops[0].ifs:
                    self.addresses.inspect(self.evaluate(condition))
                yield from self._results(node, loops[1:])
        elif isinstance(node, ast.DictComp):
            key, item = self._key(node.key), self.evaluate(node.value)
            yield replace(item, holds=item.holds | key.holds)
        else:
            yield self._key(node.elt) if isinstance(node, ast.SetComp) else self.evaluate(node.elt)


def _is_plain_number(node: ast.expr, value: Value) -> bool:
    """Whether it is sure to be no address."""
    return value.kind is Kind.NUMBER and isinstance(node, ast.Constant | ast.BinOp)
