"""temporary-address and dangling-address: an integer from `data_ptr()` outlives the memory that it points to."""

from __future__ import annotations

import ast

from tensorsan.finding import Unchecked
from tensorsan.lint.python.index import start
from tensorsan.lint.python.scope import Scope
from tensorsan.lint.python.values import MOST_FOLLOWED, Address, Cause, Kind, Value
from tensorsan.lint.rules import Rule

_CERTAIN = (Cause.FACTORY, Cause.COMPUTED, Cause.SELECTED)


class Addresses:
    """Follows the addresses taken in one scope."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.taken: list[Address] = []
        self.stored: list[tuple[Address, str, ast.stmt]] = []
        self.reported: set[ast.expr] = set()

    def take(self, node: ast.expr, owner: Value) -> Value:
        found = [
            Address(node, self.scope.statement, allocation, temporary=not self.scope.alive(allocation))
            for allocation in owner.owners
            if allocation.cause is not Cause.CONTAINER
        ]
        self.taken += found
        return Value(Kind.NUMBER, addresses=owner.addresses.union(found))  # A table of addresses carries them all.

    def inspect(self, value: Value) -> None:
        for address in value.addresses:
            address.inspected = True

    def name(self, value: Value) -> None:
        for address in value.addresses.union(*(part.addresses for part in value.parts)):
            address.named = True

    def use(self, value: Value, call: ast.expr) -> None:
        for address in _in_order(value):
            if self.scope.alive(address.allocation):
                address.passed = True
            else:
                self._report(address, "passed on", call)

    def store(self, value: Value, name: str) -> None:
        """The addresses go into an attribute, a global or a caller's container, and so outlive this scope."""
        self.stored += [(address, name, self.scope.statement) for address in _in_order(value)]

    def give_back(self, value: Value, node: ast.AST) -> None:
        for allocation in value.reachable():
            allocation.returned = True
        for address in _in_order(value):
            if address.allocation.kept or address.allocation in value.reachable():
                continue
            if self.scope.module.only_inspected(getattr(self.scope.node, "name", "")):
                address.inspected = True
            else:
                self._report(address, "returned", node)

    def finish(self) -> None:
        module, at_top = self.scope.module, isinstance(self.scope.node, ast.Module)
        if line := next((address.node.lineno for address in self.taken if address.forgotten), 0):
            why = f"more than {MOST_FOLLOWED} addresses meet in one value, and only the latest are followed"
            module.source.unchecked.append(Unchecked(f"line {line}", why))
        for address, name, statement in self.stored:
            allocation = address.allocation
            if address.forgotten or allocation.kept or allocation.returned or (at_top and self.scope.alive(allocation)):
                continue
            is_constructor = getattr(self.scope.node, "name", "") == "__init__"
            for_later = is_constructor and module.is_read_outside(self.scope.node, name)
            if module.only_inspected(name) or (address.passed and not for_later):
                address.inspected = True
            else:
                self._report(address, "stored", statement)
        inspected = {address.node for address in self.taken if address.inspected or address.forgotten}
        lists = [value for _, value in self.scope.variables.items() if at_top and value.kind is Kind.LIST]
        listed = {address for value in lists for address in value.addresses if not address.passed}
        for address in self.taken:
            dangles = address.temporary or (address in listed and not self.scope.alive(address.allocation))
            if dangles and address.named and address.node not in inspected:
                self._report(address, "stored", address.statement)

    def _report(self, address: Address, fate: str, where: ast.AST) -> None:
        if address.node in self.reported:
            return
        self.reported.add(address.node)
        scope, allocation = self.scope, address.allocation
        tensor = scope.quote(allocation.node)
        story: list[tuple[str, ast.AST, str]] = []
        if address.temporary:
            rule = Rule.TEMPORARY_ADDRESS
            what = "is a temporary" if allocation.cause in _CERTAIN else "can be a temporary copy"
            message = f"the address of `{tensor}` is {fate}, but that {what}, which is freed at once"
            label = "the tensor is freed as soon as its address is taken"
            fix = "keep the tensor in a variable for as long as the address is in use, or use `tensorsan.pointers(...)`"
        else:
            rule, label = Rule.DANGLING_ADDRESS, "this address does not keep the tensor alive"
            story.append(("made", allocation.node, "made here"))
            if allocation.dropped and not scope.holders(allocation):
                site, how = allocation.dropped
                story.append(("freed", site, f"freed here, when {how}"))
                fix = (
                    "keep each tensor, say in a list, until its address is done with, or use `tensorsan.pointers(...)`"
                )
            elif fate == "passed on":
                how, fix = "its container goes", "keep the tensors in a variable until the call is over"
            else:
                how, fix = "the function returns", "return or store the tensor together with its address"
            message = f"the address of `{tensor}` is {fate}, but the tensor is freed when {how}"
        if getattr(where, "lineno", 0) > (address.statement.end_lineno or 0):
            story.append(("used", where, f"the address is {fate} here"))
        scope.report(rule, address.node, address.statement, message, label, fix, story)


def _in_order(value: Value) -> list[Address]:
    return sorted(value.addresses, key=lambda address: start(address.allocation.node))
