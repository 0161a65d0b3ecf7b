"""Runs torch's operators as they are, in float64, or with made-up rounding errors, and notes what is left to chance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tensorsan.watch.compiled import empties
from tensorsan.watch.compiled.tensors import is_plain, storage_key, wide, widened
from tensorsan.watch.torch import operator_facts as facts

# How many times its dtype's precision an operator's made-up error is. Inductor computes narrow floats in float32.
WIDE_ERROR, NARROW_ERROR = 32, 1
LONG_SUM = 64  # From so many terms on, the order of a sum matters more than that.
BIASED_SUM, MOST_BIAS = 1024, 128  # The errors of like terms add up, and do not average out.
FACTORIES = facts.names("zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full scalar_tensor")
EXACT = facts.MOVES | facts.FILLS | FACTORIES | facts.names("lift_fresh_copy floor ceil round trunc sign _unsafe_view")
# An older torch has no tag for reductions.
SUMS = facts.names("sum nansum mean prod cumsum cumprod var std var_mean std_mean logsumexp linalg_vector_norm")
RANKS = facts.names("sort topk kthvalue median nanmedian mode")


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if is_plain(leaf)]


def _by_name(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs


def _written(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    parameters = operator._schema.arguments if hasattr(operator, "_schema") else []
    given = _by_name(operator, args, kwargs) if parameters else kwargs
    written = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
    keeps_statistics = given.get("training") and any(part in operator.name() for part in facts.KEEP_STATISTICS)
    return _tensors([written, given.get("running_mean"), given.get("running_var")] if keeps_statistics else written)


def _short_name(operator: Any) -> str:
    return str(operator.name().partition("::")[2].partition(".")[0].rstrip("_").removeprefix("_foreach_"))


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise torch.compile gives up on any function that it meets here, for good.

    def __torch_dispatch__(self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = self.run(func, args, kwargs or {})
        if _short_name(func) in empties.OPERATIONS:
            self.fill(result)
        return result

    def run(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def fill(self, empty: Any) -> None:
        empty.fill_(math.nan if empty.is_floating_point() else 0)


class Plain(_Mode):
    """Follows, by whole storages, what depends on random numbers or on an order that torch leaves open."""

    def __init__(self) -> None:
        super().__init__()
        self._by_chance: dict[int, Any] = {}  # The tensors keep their storages' keys from being used again.

    def is_by_chance(self, tensor: Any) -> bool:
        return storage_key(tensor) in self._by_chance

    def run(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = _tensors((args, kwargs))
        is_own = hasattr(operator, "_schema") and operator.namespace == "aten"
        may_draw = not is_own or torch.Tag.nondeterministic_seeded in operator.tags
        state = _random_state() if may_draw else None
        is_open = is_own and _has_repeated_targets(_short_name(operator), args, kwargs)
        result = operator(*args, **kwargs)
        outputs = _tensors(result) if not getattr(operator, "is_view", False) else []
        has_drawn = may_draw and (kwargs.get("generator") is not None or state != _random_state())
        if has_drawn or is_open or any(map(self.is_by_chance, given)):
            outputs += _written(operator, args, kwargs)
        elif is_own and _short_name(operator) in RANKS and len(outputs) == 2 and not kwargs.get("stable"):
            outputs = outputs[1:] if _has_ties(operator, args, kwargs) else []
        else:
            outputs = []
        self._by_chance.update({storage_key(each): each for each in outputs})
        return result


def _random_state() -> list[list[int]]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [state.tolist() for state in states]


def _has_ties(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    given = _by_name(operator, args, kwargs)
    ordered = torch.atleast_1d(args[0]).sort(dim=given.get("dim", -1)).values.movedim(given.get("dim", -1), -1)
    return bool((ordered[..., 1:] == ordered[..., :-1]).any() or ordered.isnan().any())


def _has_repeated_targets(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Which of several writes to one element stays is left open."""
    if name in ("index_put", "_index_put_impl", "_unsafe_index_put") and not (len(args) > 3 and args[3]):
        counts = torch.zeros(args[0].shape, device=args[0].device)
        counts = torch.ops.aten.index_put(counts, args[1], counts.new_ones(()), True)
        return bool(args[2].numel() > 1 and (counts > 1).any())
    if name == "scatter" and isinstance(args[3], torch.Tensor) and "reduce" not in kwargs:
        counts = torch.zeros(args[0].shape, device=args[0].device)
        return bool((counts.scatter_add(args[1], args[2], counts.new_ones(args[2].shape)) > 1).any())
    if name in ("index_copy", "put"):
        index = args[2 if name == "index_copy" else 1]
        return bool(index.unique().numel() < index.numel())
    return False


class Precise(_Mode):
    """For inputs in float64. Raises an error for an operator that cannot follow."""

    def run(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_foreign = hasattr(operator, "_schema") and operator.namespace not in facts.TORCH_NAMESPACES
        if is_foreign or operator is torch.ops.aten.view.dtype:
            raise TypeError(f"{operator} may need the dtypes that it has")
        if getattr(operator, "is_view", False) and operator is not torch.ops.aten.lift_fresh.default:
            return operator(*args, **kwargs)
        args, kwargs = tree_map_only(torch.dtype, wide, (args, kwargs))
        if _written(operator, args, kwargs):
            return operator(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, widened, (args, kwargs))
        return tree_map_only(torch.Tensor, widened, operator(*args, **kwargs))


class Noisy(_Mode):
    """Each computed float gets an error, as another correct order of operations could give it.

    The same `seed` with the other `sign` gives the opposite errors, so one of the two crosses any near threshold.
    """

    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self._generators: dict[Any, Any] = {}
        self._seed, self._sign = seed, sign

    def _noise(self, like: Any) -> Any:
        if like.device not in self._generators:
            self._generators[like.device] = torch.Generator(like.device).manual_seed(self._seed)
        dtype = torch.float64 if like.dtype in (torch.float64, torch.complex128) else torch.float32
        noise = torch.empty(like.shape, dtype=dtype, device=like.device)
        noise.uniform_(-1, 1, generator=self._generators[like.device])
        return (noise + noise.sign()) / 2 * self._sign  # Never near 0, or a lone number could be left as it is.

    def _disturbed(self, tensor: Any, weight: float = 1) -> Any:
        if not (is_plain(tensor) and (tensor.is_floating_point() or tensor.is_complex()) and tensor.itemsize > 1):
            return tensor
        error = NARROW_ERROR if tensor.itemsize == 2 else WIDE_ERROR * weight
        disturbed = (tensor * (1 + torch.finfo(tensor.dtype).eps * error * self._noise(tensor))).to(tensor.dtype)
        return torch.where(disturbed.isfinite(), disturbed, tensor)  # The lowest float is a usual mask.

    def fill(self, empty: Any) -> None:
        empty.copy_(self._noise(empty) > 0)

    def run(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, written = _short_name(operator), _written(operator, args, kwargs)
        is_rounded = name == "_to_copy" and args[0].dtype != kwargs.get("dtype", args[0].dtype)
        is_about_layout = getattr(operator, "is_view", False) or torch.Tag.inplace_view in getattr(operator, "tags", ())
        if is_about_layout or name in empties.OPERATIONS or (name in EXACT and not is_rounded):
            return operator(*args, **kwargs)
        result, weight = operator(*args, **kwargs), 1.0
        outputs, given = _tensors(result), _tensors(args)
        is_sum = name in SUMS or any(tag.name == "reduction" for tag in getattr(operator, "tags", ()))
        if is_sum and outputs and given and given[0] is args[0] and given[0].is_floating_point() and not written:
            # Where terms cancel, the error goes by the terms and not by their sum.
            terms = given[0].numel() / (1 if name.startswith("cum") else max(outputs[0].numel(), 1))
            weight = math.sqrt(max(terms / LONG_SUM, 1))
            result = operator(self._disturbed(args[0], weight), *args[1:], **kwargs)
            outputs = _tensors(result)
            weight = max(weight, min(terms / BIASED_SUM, MOST_BIAS))
        inputs = {storage_key(each) for each in given}
        for output in written + [each for each in outputs if storage_key(each) not in inputs]:
            if 0 not in output.stride() and (disturbed := self._disturbed(output, weight)) is not output:
                output.copy_(disturbed)
        return result
