"""Evaluates calls, and follows addresses and tensors into them."""

from __future__ import annotations

import ast
from dataclasses import replace

from tensorsan.lint import vocabulary as names
from tensorsan.lint.python import inference
from tensorsan.lint.python.expressions import Evaluator
from tensorsan.lint.python.index import dotted, last_name
from tensorsan.lint.python.module import inspects, is_cast, looks_up
from tensorsan.lint.python.scope import keep
from tensorsan.lint.python.values import (
    NUMBER,
    OTHER,
    TENSOR,
    UNKNOWN,
    Cause,
    Kind,
    Value,
    container,
    fresh,
)

_APPENDS = names.words("append appendleft extend")
_BINDS = names.words("bind_input bind_output set_tensor_address")  # ONNX Runtime and TensorRT keep the address.
_BUILTINS = {"range": Value(Kind.LIST, parts=(NUMBER,)), "len": NUMBER, "float": NUMBER, "slice": OTHER, "str": OTHER}
_TENSOR_SOURCES = ("parameters", "buffers")


class CallEvaluator(Evaluator):
    def _call(self, node: ast.Call) -> Value:
        name = last_name(node.func)
        receiver = node.func.value if isinstance(node.func, ast.Attribute) else None
        base = self.evaluate(receiver or node.func)
        arguments = [self.evaluate(argument) for argument in node.args]
        given = container(Kind.OTHER, arguments + [self.evaluate(word.value) for word in node.keywords])
        qualified = "" if self.lookup(dotted(node.func).partition(".")[0]) else self.module.qualified(node.func)
        is_local = not receiver or dotted(receiver) == "self" or dotted(receiver) in self.module.classes

        if is_local and self.module.address_helpers.get(name, len(arguments)) < len(arguments):
            return self.addresses.take(node, arguments[self.module.address_helpers[name]])
        if isinstance(node.func, ast.Name) and "function" in base.facts and base.parts:
            keep(given)
            self.addresses.use(given, node)
            return Value(addresses=base.parts[0].addresses)
        if qualified and (result := inference.function(node, qualified, arguments)):
            if qualified.startswith("torch.") and node.args and name in names.ARITHMETIC | names.ACTIVATIONS:
                self.learn(node.args[0], Kind.TENSOR)
            return result
        if receiver and not qualified and (result := self._method(node, receiver, base, arguments, given)):
            return result
        if name == "from_address":
            self.addresses.use(given, node)
            return Value(Kind.OTHER, addresses=given.addresses)
        if is_local and self.module.gives_a_copy(name):
            return fresh(node, Cause.CONVERTED, Value(holds=given.holds))
        if inspects(node) or (is_local and given.addresses and self.module.only_inspects(name)):
            self.addresses.inspect(given)
            if name in ("set", "frozenset"):
                return Value(Kind.OTHER, holds=given.holds)
            return _BUILTINS.get(name, UNKNOWN)
        if is_cast(node) or isinstance(node.func, ast.BinOp) or (name == "new" and given.addresses):
            return Value(Kind.NUMBER if name == "int" else Kind.OTHER, holds=given.holds, addresses=given.addresses)
        if not receiver and (result := self._builtin(node, name, arguments, given)):
            return result
        if name in self.module.classes and not qualified:
            return self._instance(node, name, given)
        self.addresses.use(given, node)
        if base.kind is not Kind.LIST:
            self.addresses.use(base, node)
        if qualified.startswith(("torch.", "numpy.")) and not qualified.startswith(("torch.ops.", "torch.futures.")):
            return Value(holds=given.reachable())
        keep(given)
        if name in _TENSOR_SOURCES and receiver and self.module.uses_torch and name not in self.module.functions:
            return container(Kind.LIST, [TENSOR])
        functions = self.module.functions.get(name, ())
        if len(functions) == 1 and is_local:
            return inference.from_annotation(functions[0].returns, self.module)
        return Value(facts=inference.FOREIGN if qualified else frozenset(), holds=base.holds)

    def _method(
        self, node: ast.Call, receiver: ast.expr, base: Value, arguments: list[Value], given: Value
    ) -> Value | None:
        name = last_name(node.func)
        if base.strided or (base.kind is Kind.UNKNOWN and name not in self.module.methods):
            if name in names.ONLY_TENSORS or name in names.WRITES:
                self.learn(receiver, Kind.TENSOR)
            if name in names.ADDRESS:
                return self.addresses.take(node, base)
            if name == "set_":
                keep(given)
            if not given.addresses and (result := inference.method(node, name, base, arguments)):
                if not base.strided and name not in names.CONVERSIONS:
                    keep(given)  # `kept.add(t)` is no arithmetic.
                return result
        elif base.kind is Kind.OTHER and name in names.CONVERSIONS | {"eval", "train"}:
            return base
        is_container = base.kind is Kind.LIST or any(owner.cause is Cause.CONTAINER for owner in base.owners)
        if is_container and name == "clear" and dotted(receiver):
            self.scope.variables[dotted(receiver)] = replace(base, addresses=frozenset(), parts=())
            return OTHER
        appends = name in _APPENDS and len(arguments) == 1 and isinstance(self.scope.statement, ast.Expr)
        if name in _BINDS or appends or (is_container and name in ("insert", "update")):
            for value in given.parts:
                for part in value.parts if name == "extend" and value.parts else [value]:
                    holder = self.evaluate(receiver) if dotted(receiver) else base
                    self._put(receiver, holder, part, last_name(receiver))
            return OTHER
        if looks_up(node):
            self.addresses.inspect(arguments[0])
            keep(given)
            return Value(holds=base.holds)
        if name in ("values", "items") and base.parts:
            parts = base.parts if name == "values" else [container(Kind.TUPLE, [UNKNOWN, p]) for p in base.parts]
            return container(Kind.LIST, parts)
        if name == "register_buffer" and node.args and isinstance(node.args[0], ast.Constant):
            self.scope.variables[f"{dotted(receiver)}.{node.args[0].value!s}"] = TENSOR
        return None

    def _builtin(self, node: ast.Call, name: str, arguments: list[Value], given: Value) -> Value | None:
        if name in ("list", "tuple", "sorted", "reversed"):
            parts = self.elements(arguments[0], unroll=False) if arguments and not arguments[0].parts else None
            whole = container(Kind.LIST, parts or (arguments[0].parts if arguments else ()))
            return fresh(node, Cause.CONTAINER, replace(whole, kind=Kind.TUPLE) if name == "tuple" else whole)
        if name == "dict":
            return fresh(node, Cause.CONTAINER, given)
        if name in ("zip", "enumerate") and arguments:
            columns = [self.elements(argument) for argument in arguments]
            columns = [[NUMBER], columns[0]] if name == "enumerate" else columns
            rows = ([column[at % len(column)] for column in columns] for at in range(max(map(len, columns))))
            pairs = container(Kind.LIST, (container(Kind.TUPLE, row) for row in rows))
            return replace(pairs, holds=frozenset().union(*(argument.holds for argument in arguments)))
        if name in ("max", "min", "next") and arguments and given.addresses:
            return Value(Kind.NUMBER, addresses=given.addresses)
        if name == "map" and node.args:
            function = node.args[0]
            is_torchs = dotted(function).startswith(("torch.", "Tensor."))
            if is_torchs and last_name(function) in names.CONVERSIONS | {"clone"}:
                return Value(Kind.LIST, parts=tuple(fresh(node, Cause.CONVERTED) for _ in range(2)))
            if isinstance(function, ast.Lambda) and arguments[0].parts:
                turns = [arguments[0].parts[0], self.again(function).parts[0]]
                return replace(container(Kind.LIST, turns), holds=frozenset())
        return _BUILTINS.get(name)

    def _instance(self, node: ast.Call, name: str, given: Value) -> Value:
        """A class keeps what it is given. One without a constructor, such as a struct, does no more."""
        if name not in self.module.constructed:
            made = replace(given, parts=())
        else:
            self.addresses.use(given, node)
            keep(given)
            made = Value(Kind.OTHER, addresses=frozenset() if node.args else given.addresses)  # Fields, by keyword.
        return fresh(node, Cause.CONTAINER, made)
