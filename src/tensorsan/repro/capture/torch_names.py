"""Spells each of torch's functions as a person would write a call of it."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, NamedTuple

import torch

from tensorsan.repro.capture import callees
from tensorsan.repro.capture.values import public_name
from tensorsan.repro.code import TORCH, Call, Code, Module, Unknown
from tensorsan.watch import recording
from tensorsan.watch.torch.operator_facts import TORCH_NAMESPACES

# They touch no data, or are recorded by the core.
UNRECORDED = frozenset(
    """__get__ __set__ __len__ __hash__ __reduce_ex__ __setstate__ size dim numel nelement stride storage_offset
    element_size get_device is_contiguous is_floating_point is_complex untyped_storage data_ptr numpy __array__
    register_hook _set_grad_enabled _has_compatible_shallow_copy_type""".split()  # noqa: SIM905
)
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@"}
SYNTAX = {
    "__getitem__": "{}[{:index}]",
    "__setitem__": "{}[{:index}] = {}",
    "__int__": "int({})",
    "__float__": "float({})",
    "__bool__": "bool({})",
    **{name: f"{{:operand}} {sign} {{:operand}}" for name, sign in _SIGNS.items()},
}
NAMESPACES = ("", "nn.functional", "linalg", "fft", "special", "sparse", "autograd", "distributed", "_C._nn")
ALIASES = {"nn.functional": Module("torch.nn.functional", "F"), "distributed": Module("torch.distributed", "dist")}


class Function(NamedTuple):
    name: str
    code: Any = None  # None for a method of Tensor.
    parameters: tuple[str, ...] = ()
    library: str = ""
    is_foreign: bool = False

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.code is not None:
            return Call(self.code, args, tuple(kwargs.items()), self.parameters)
        if (syntax := SYNTAX.get(self.name)) and not kwargs and syntax.count("{") == len(args):
            return Code(syntax, args)
        return Call(Code(f"{{:operand}}.{self.name}", args[:1]), args[1:], tuple(kwargs.items()))


@functools.cache
def describe(function: Any) -> Function:
    name = function.__name__
    if recording.is_operator(function):
        return _operator(function)
    if getattr(torch.Tensor, name, None) is function or function.__qualname__.startswith(("Tensor.", "TensorBase.")):
        return Function(name)
    for namespace in NAMESPACES:
        module = sys.modules.get(f"torch.{namespace}".rstrip("."))
        short = name.removeprefix(f"{namespace}_") if namespace else name
        # Some, such as max_pool2d, are wrapped under their own names.
        is_wrapped = module and function.__module__ == module.__name__ and hasattr(module, short)
        if getattr(module, short, None) is function or is_wrapped:
            root, path = (ALIASES[namespace], short) if namespace in ALIASES else (TORCH, f"{namespace}.{short}")
            setup = callees.single_process_group() if namespace == "distributed" else ()
            return Function(name, Code("{}." + path.lstrip("."), (root,), setup), _parameters(function, name))
    code = public_name(function.__module__, function.__qualname__)
    return Function(name, code or Unknown(f"the function {name}"), _parameters(function, name) if code else ())


def _operator(operator: Any) -> Function:
    path = str(operator).removesuffix(".default")
    namespace, name = path.split(".")[:2]
    is_foreign = namespace not in TORCH_NAMESPACES
    setup, library = callees.of_operator(namespace, name) if is_foreign else ((), "")
    is_public = all(isinstance(part, Module) for part in setup)
    parameters = recording.operator_parameters(f"{namespace}::{name}") if is_public else ()
    return Function(f"{namespace}::{name}", Code(f"{{}}.ops.{path}", (TORCH,), setup), parameters, library, is_foreign)


def _parameters(function: Any, name: str) -> tuple[str, ...]:
    if inspect.isfunction(function):
        return function.__code__.co_varnames[: function.__code__.co_argcount]
    return recording.operator_parameters(f"aten::{name}")
