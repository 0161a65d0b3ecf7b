"""The reasons that are derived from the names which the core records."""

import pytest

from tensorsan.events import Allocation
from tensorsan.rules import reasons
from tensorsan.rules.reasons import Copying, Writer


def block(**fields):
    return Allocation(data=0, size=1, **fields)


@pytest.mark.parametrize(
    ("derive", "given", "reason"),
    [
        (reasons.copying_of, block(made_by="aten::index"), Copying.SUBSCRIPT),
        (reasons.copying_of, block(made_by="aten::gather"), Copying.SELECTION),
        (reasons.copying_of, block(made_by="aten::reshape"), Copying.CONVERSION),
        (reasons.writer_of, "aten::add_", Writer.ATEN),
        (reasons.writer_of, "my::scale_", Writer.OPERATOR),
        (reasons.writer_of, "an assignment through NumPy", Writer.NUMPY),
        (reasons.writer_of, "cffi", Writer.POINTER),
        (reasons.writer_of, "scale", Writer.FUNCTION),
    ],
)
def test_reasons(derive, given, reason):
    assert derive(given) is reason
