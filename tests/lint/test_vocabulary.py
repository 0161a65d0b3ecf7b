"""lint's lists of names against what torch does."""

import pytest
import torch

from tensorsan import overlap
from tensorsan.lint import vocabulary as names

INDEX = torch.tensor([0, 1])
ARGUMENTS = {
    "view": [-1],
    "view_as": [torch.ones(4)],
    "expand_as": [torch.ones(2, 2)],
    "unflatten": [0, (1, 2)],
    "unfold": [0, 1, 1],
    "narrow": [0, 0, 1],
    "as_strided": [(1,), (1,)],
    "broadcast_to": [(2, 2)],
    "index_select": [0, INDEX],
    "masked_select": [torch.tensor(True)],
    "gather": [0, INDEX[None]],
    "take": [INDEX],
    "take_along_dim": [INDEX],
    **{name: [0, 1] for name in ("transpose", "permute", "swapaxes", "swapdims", "movedim", "moveaxis", "select")},
    **{name: [2, 2] for name in ("expand", "repeat", "tile")},
    **{name: [1] for name in ("unsqueeze", "flip", "roll", "repeat_interleave")},
}


@pytest.mark.parametrize("name", sorted(names.VIEWS | names.COPIES))
def test_views_share_and_copies_do_not(name):
    tensor = torch.ones(2, 2)
    assert overlap(tensor, getattr(tensor, name)(*ARGUMENTS.get(name, []))) == (name in names.VIEWS)


def test_every_name_is_torchs():
    lists = [words for words in vars(names).values() if isinstance(words, frozenset)]
    homes = (torch.Tensor, torch, torch.nn.functional)
    only_in_cpp = {"toType", "const_data_ptr", "mutable_data_ptr"}
    assert {name for words in lists for name in words if not any(hasattr(home, name) for home in homes)} <= only_in_cpp


def test_a_name_that_proves_a_tensor_is_not_a_modules():
    assert not [
        name for name in names.ONLY_TENSORS | names.MOSTLY_TENSORS | names.WRITES if hasattr(torch.nn.Module, name)
    ]
