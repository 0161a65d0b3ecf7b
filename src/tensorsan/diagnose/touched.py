"""The second view of a layout or overlap fault: the bytes that were touched, beside those that the tensor owns."""

from __future__ import annotations

from dataclasses import replace

from tensorsan.finding import Finding
from tensorsan.geometry import View


def with_touched(finding: Finding, view: View, touched: View | None) -> Finding:
    """`view` is the finding's tensor. Two storages can lie over the same memory, so `touched` is placed in `view`'s."""
    if finding.tensor and touched and (touched.data - view.base) % touched.itemsize == 0:
        placed = replace(touched, base=view.base, storage_bytes=view.storage_bytes)
        finding.touched = replace(placed.info, device=finding.tensor.device)
    return finding
