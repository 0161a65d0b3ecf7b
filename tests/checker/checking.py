"""What the tests of `check` share."""

import pytest
import torch

import tensorsan


def findings_of(*call, reference=None, **kwargs):
    with pytest.raises(tensorsan.Found) as raised:
        tensorsan.check_against(reference, *call, **kwargs) if reference else tensorsan.check(*call, **kwargs)
    return raised.value.findings


def pasted(note, **names):
    """The variables after the code in a note has run."""
    with torch.random.fork_rng([]):
        exec(note.split("\n", 1)[1], {"torch": torch}, names)
    return names


def dense_floats(*tensors):
    """Refuses all but other sizes, which keeps a test quick."""
    assert all(each.is_contiguous() and each.numel() and each.dtype == torch.float32 for each in tensors)


def written(x, count):
    """A copy of the first `count` elements, in an output like x. It takes no native call, so it is quick too."""
    out = torch.empty(x.shape)
    out.view(-1)[:count] = x.detach().flatten()[:count]
    return out
