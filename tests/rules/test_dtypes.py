"""Which element types may be declared for which tensors."""

import pytest
from support.made_up import view

from tensorsan.events import ElementType, Family, Operand
from tensorsan.rules import dtypes

FLOAT, DOUBLE = ElementType("c_float", Family.FLOAT, 4), ElementType("c_double", Family.FLOAT, 8)
SHORT, INT = ElementType("c_short", Family.INT, 2), ElementType("c_int", Family.INT, 4)
UNSIGNED = ElementType("uint32_t", Family.INT, 4)


@pytest.mark.parametrize(
    ("dtype", "size", "declared", "severity"),
    [
        ("float32", 4, FLOAT, None),
        ("float32", 4, DOUBLE, "warning"),
        ("float32", 0, DOUBLE, None),
        ("float32", 4, INT, "warning"),
        ("float32", 4, UNSIGNED, "note"),
        ("float64", 4, UNSIGNED, "warning"),
        ("bfloat16", 4, SHORT, None),
        ("complex64", 4, FLOAT, None),
        ("complex64", 4, DOUBLE, "warning"),
        ("int32", 4, UNSIGNED, None),
        ("int32", 4, FLOAT, "warning"),
        ("int64", 4, INT, "warning"),
        ("uint8", 4, DOUBLE, None),
        ("int8", 4, INT, "warning"),
    ],
)
def test_declarations(dtype, size, declared, severity):
    found = dtypes.check(Operand(position=0, view=view((size,), dtype=dtype)), declared)
    assert (found and found.severity) == severity
