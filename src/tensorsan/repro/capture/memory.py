"""Describes tensors, arrays and addresses for the tape, without keeping any of them alive."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tensorsan.repro.tape import Borrowed, Memory, Snapshot, Tensor
from tensorsan.watch import recording

# Older snapshots make room for newer ones, except those too small to matter.
BUDGET_BYTES = 256 << 20
TINY_BYTES = 1024
MAX_BORROWED = 1024
LOWEST_ADDRESS = 1 << 16


class Memories:
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._by_owner: dict[int, Memory] = {}
        self._owners: dict[Memory, weakref.ref[Any]] = {}
        self._snapshots: collections.deque[Snapshot] = collections.deque()
        self._held = 0
        self._borrowed: dict[tuple[str, int], Borrowed] = {}

    def _memory(self, owner: Any) -> Memory:
        """`owner` is a storage, whose Python object lasts as long as it does, or an array that owns its data."""
        key = id(owner)
        if key not in self._by_owner:
            memory = self._by_owner[key] = Memory()

            def freed(_: object) -> None:
                memory.freed_at = self._clock() + 0.5
                del self._by_owner[key], self._owners[memory]

            self._owners[memory] = weakref.ref(owner, freed)
        return self._by_owner[key]

    def tensor(self, tensor: Any, limit: int = 0) -> Tensor:
        """With its values, if they take at most `limit` bytes."""
        storage = tensor.untyped_storage()
        described = Tensor(
            self._memory(storage),
            str(tensor.dtype).removeprefix("torch."),
            tensor.element_size(),
            tuple(tensor.shape),
            tensor.stride(),
            tensor.storage_offset(),
            storage.nbytes(),
            0 if tensor.is_meta else storage.data_ptr(),
            str(tensor.device),
            tensor.requires_grad,
        )
        return self._with_values(described, limit)

    def array(self, array: Any, limit: int) -> Borrowed | None:
        start = array.__array_interface__["data"][0]
        if array.dtype.kind not in "biufc" or not array.dtype.isnative:
            return None
        if any(stride < 0 or stride % array.itemsize for stride in array.strides):
            return None
        root = array
        while isinstance(root.base, sys.modules["numpy"].ndarray):
            root = root.base
        base = root.__array_interface__["data"][0]
        if known := self._borrowed.get(("array", base)) if root.base is not None else None:
            whole, taken_at = known.tensor, known.taken_at
        else:
            extent = root.itemsize + sum((n - 1) * step for n, step in zip(root.shape, root.strides, strict=True))
            whole = Tensor(self._memory(root), "", 1, (), (), 0, extent * bool(root.size), base)
            taken_at = self._clock()
        view = dataclasses.replace(
            whole,
            dtype=array.dtype.name,
            itemsize=array.itemsize,
            sizes=array.shape,
            strides=tuple(stride // array.itemsize for stride in array.strides),
            offset=(start - whole.base) // array.itemsize,
        )
        return self._as_used(Borrowed("array", view, taken_at), limit)

    def note_escape(self, how: str, owner: Any) -> None:
        """Notes that a tensor, a storage or an array let its address escape, or that a tensor did so as an array."""
        if isinstance(owner, torch.Tensor):
            tensor = self.tensor(owner)
        elif isinstance(owner, torch.UntypedStorage):
            size, device = owner.nbytes(), str(owner.device)
            tensor = Tensor(self._memory(owner), "uint8", 1, (size,), (1,), 0, size, owner.data_ptr(), device)
        elif array := self.array(owner, 0):
            tensor = array.tensor
        else:
            return
        key = (how, tensor.base + tensor.offset * tensor.itemsize)
        self._borrowed.pop(key, None)
        self._borrowed[key] = Borrowed("array" if how == "array" else "address", tensor, self._clock() + 0.25)
        if len(self._borrowed) > MAX_BORROWED:
            del self._borrowed[next(iter(self._borrowed))]

    def address(self, number: int, limit: int) -> Borrowed | None:
        """The tensor that a number points into, if it does."""
        if number < LOWEST_ADDRESS:
            return None
        if exact := self._borrowed.get(("address", number)):
            return self._as_used(exact, limit)
        near = [
            (number > known.tensor.base + known.tensor.storage_bytes - 1, abs(number - start), start, known)
            for (how, start), known in reversed(self._borrowed.items())
            if how == "address" and 0 <= number - known.tensor.base <= known.tensor.storage_bytes
        ]
        if not near:
            return None
        *_, start, known = min(near, key=lambda candidate: candidate[:2])
        return self._as_used(dataclasses.replace(known, shift=number - start), limit)

    def escaped(self, limit: int) -> list[Borrowed]:
        return [self._as_used(borrowed, limit) for borrowed in list(self._borrowed.values())]

    def _as_used(self, borrowed: Borrowed, limit: int) -> Borrowed:
        used = dataclasses.replace(borrowed, tensor=dataclasses.replace(borrowed.tensor, snapshot=Snapshot()))
        owner = self._owner(used.tensor)
        if owner is None:
            used.fate = "freed"
        elif hasattr(owner, "data_ptr") and owner.data_ptr() != used.tensor.base:
            used.fate, used.new_bytes = "shared" if owner.is_shared() else "resized", owner.nbytes()
        else:
            self._with_values(used.tensor, limit)
        return used

    def _owner(self, tensor: Tensor) -> Any:
        reference = self._owners.get(tensor.memory)
        return reference and reference()

    def fill_in(self, tensor: Tensor, limit: int) -> int:
        """Takes the values that were too large to take before the call, as they are now. Returns their bytes."""
        owner = self._owner(tensor)
        has_moved = hasattr(owner, "data_ptr") and owner.data_ptr() != tensor.base
        if tensor.snapshot.data is not None or owner is None or has_moved:
            return 0
        tensor.snapshot = self._read(tensor, limit)
        return len(tensor.snapshot.data or b"")

    def _with_values(self, tensor: Tensor, limit: int) -> Tensor:
        if not limit:
            return tensor
        tensor.uninitialized = recording.may_be_uninitialized(tensor.base)
        snapshot = tensor.snapshot = self._read(tensor, limit)
        snapshot.exact = snapshot.data is not None
        if snapshot.data and len(snapshot.data) > TINY_BYTES:
            self._snapshots.append(snapshot)
            self._held += len(snapshot.data)
            while self._held > max(BUDGET_BYTES, 2 * limit):
                oldest = self._snapshots.popleft()
                self._held -= len(oldest.data or b"")
                oldest.data, oldest.exact = None, False
        return tensor

    def _read(self, tensor: Tensor, limit: int) -> Snapshot:
        start, end = 0, tensor.storage_bytes
        if end > limit:
            start, end = tensor.offset * tensor.itemsize, min(end, tensor.end * tensor.itemsize)
        if not tensor.base or not 0 <= start < end <= start + limit:
            return Snapshot()
        data = None
        if tensor.device == "cpu":
            data = recording.read_bytes(tensor.base, start, end)
        else:
            with contextlib.suppress(RuntimeError):  # After a fault, the device may refuse.
                copy = self._owner(tensor)[start:end].cpu()
                data = recording.read_bytes(copy.data_ptr(), 0, end - start)
        return Snapshot() if data is None else Snapshot(start, data)
