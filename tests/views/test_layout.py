import re
import weakref
from xml.etree import ElementTree

import pytest
import torch

from tensorsan import layout


def test_the_numbers_are_where_torch_keeps_the_elements():
    storage = torch.full((24,), -1)
    view = storage.view(4, 6)[1:, ::2].t()
    view.copy_(torch.arange(9).view(3, 3))
    rows = [line.split()[2:] for line in str(layout(view)).splitlines() if re.match(r" +\d+  t ", line)]
    assert [cell for row in rows for cell in row] == [str(n) if n >= 0 else "." for n in storage.tolist()]


def test_one_picture_per_storage():
    x = torch.zeros(6)
    text = str(layout(even=x[::2], odd=x[1::2], other=torch.zeros(2)))
    assert text.count("storage:") == 2
    assert "even  0  .  1  .  2  .\n        odd   .  0  .  1  .  2" in text


def test_a_billion_elements():
    picture = layout(torch.empty(1000, 1000, 1000, device="meta").permute(2, 0, 1)[:, ::2])
    assert len(str(picture).splitlines()) < 25 and len(picture._repr_html_()) < 20_000


def test_html_has_the_same_cells_and_keeps_names_as_text():
    page = ElementTree.fromstring(layout(**{'<b>"x': torch.zeros(2).expand(3, 2)})._repr_html_())
    assert page.find(".//b") is None
    assert [(cell.text, cell.get("title")) for cell in page.iter("td")] == [
        ("0*", '<b>"x[0, 0]'),
        ("1*", '<b>"x[0, 1]'),
    ]


def test_keeps_no_tensor_alive():
    tensor = torch.zeros(2)
    reference, picture = weakref.ref(tensor), layout(tensor)
    del tensor
    assert reference() is None and "contiguous" in str(picture)


@pytest.mark.parametrize("arguments", [(), ([1],), (torch.eye(2).to_sparse(),)])
def test_refuses(arguments):
    with pytest.raises(TypeError, match=r"layout\(\) takes"):
        layout(*arguments)
