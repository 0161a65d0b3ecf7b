"""A view's layout in words."""

from __future__ import annotations

from tensorsan.finding import TensorInfo
from tensorsan.geometry import Region


def traits(info: TensorInfo) -> list[str]:
    """What is notable about a layout, such as ["transposed", "with gaps"]."""
    if any(size < 0 for size in info.shape):
        return ["negative size"]
    region = Region.of(info)
    if region.empty:
        return ["empty"]
    moving = [dim for dim, size in enumerate(info.shape) if size > 1 and info.strides[dim]]
    order = sorted(moving, key=lambda dim: -abs(info.strides[dim]))
    found = []
    if order != moving:
        if len(info.shape) in (4, 5) and order == [dim for dim in moving if dim != 1] + [1]:
            found.append("channels last")
        else:
            found.append("transposed" if len(order) == 2 else f"dimensions stored in the order {tuple(order)}")
    if any(info.strides[dim] < 0 for dim in moving):
        found.append("reversed")
    if any(step > 1 for step, _ in region.terms):
        found.append("with gaps")
    if region.overlaps_itself:
        found.append("repeats elements")
    found = found or ["contiguous"]
    if region.low < 0 or region.high > info.storage_bytes:
        found.append("reaches outside its storage")
    return found


def summary(info: TensorInfo) -> str:
    return f"{info}, strides {info.strides}, offset {info.offset}: {', '.join(traits(info))}"
