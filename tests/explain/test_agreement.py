"""`explain` against plain torch, on every pairing of a layout with a way to index or reshape."""

import itertools

import pytest
import torch

import tensorsan

LAYOUTS = {
    "dense": lambda a: a,
    "permuted": lambda a: a.permute(2, 0, 1),
    "sliced": lambda a: a.repeat(1, 2, 2)[:, 1::2, 2:6],
    "expanded": lambda a: a[:1].expand(4, 4, 4),
}
FORMS = """
    1 -1 : 1:3 ::2 2:2 None ... True False [0,2] [[0],[1]] [True,False,True,False] [] range(2)
    vector scalar mask matrix bool_scalar array array[0]
"""
ITEMS = FORMS.split()
INDEXING = [f"a[{item}]" for item in ITEMS] + [f"a[{i}, {j}]" for i, j in itertools.product(ITEMS, repeat=2)]
METHODS = """
    view(-1) view(2,32) view(torch.int32) view_as(a) reshape(-1) reshape(4,16) reshape(16,4) reshape(4,2,2,4)
    reshape_as(a) flatten() flatten(1) flatten(0,0) unflatten(0,(2,2)) ravel() contiguous() clone() detach() data T mT
    mH real transpose(0,1) swapaxes(0,2) permute(1,2,0) movedim(0,2) squeeze() unsqueeze(1) expand(2,4,4,4)
    broadcast_to((1,4,4,4)) repeat(1,1,1) tile(2) repeat_interleave(2) narrow(1,1,2) narrow_copy(1,1,2) select(1,0)
    diagonal() unfold(2,2,1) as_strided((2,),(1,)) split(2) chunk(2,1) unbind() tensor_split(3) hsplit(2) flip(0)
    roll(1) rot90() index_select(0,vector) gather(0,matrix[None]) take(vector) masked_select(mask) float() double()
    to(a.dtype) to("cpu",copy=True) type_as(a) cpu() conj() resolve_conj() positive() max(0) sort() sum_to_size(4,4,4)
    to_sparse() to_dense() detach().numpy() __getitem__(a>0) unsqueeze(0).contiguous(memory_format=torch.channels_last)
"""
FUNCTIONS = [
    *("torch.as_tensor(a)", "torch.atleast_3d(a)", "torch.cat([a])", "torch.einsum('ijk->kji', a)", "a", "+a", "a + 0"),
    *("torch.from_numpy(a.detach().numpy()[1:])", "torch.from_dlpack(a.detach())", "torch.broadcast_tensors(a, a[0])"),
    *("torch.nn.functional.dropout(a, training=False)", "torch.nn.functional.pad(a, (0, 0))", "torch.where(a > 0)"),
]
OTHERS = [f"a.{method}" for method in METHODS.split()] + FUNCTIONS


def relation_in_plain_torch(result, a):
    """A view shows a write to the storage. An empty one shows nothing, and is known by its storage."""
    first = result[0] if isinstance(result, tuple) else result
    if first is a:
        return "same"
    first = torch.as_tensor(first).detach()
    if first.numel() == 0:
        return "view" if first.untyped_storage() is a.untyped_storage() else "copy"
    before = first.to_dense().clone()
    torch.empty(0).set_(a.untyped_storage()).add_(100)
    return "copy" if torch.equal(first.to_dense(), before) else "view"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sources", [INDEXING, OTHERS], ids=["indexing", "reshaping"])
def test_agrees_with_plain_torch(layout, sources):
    variables = {
        "torch": torch,
        "vector": torch.tensor([0, 3]),
        "scalar": torch.tensor(2),
        "mask": torch.tensor([True, False, False, True]),
        "matrix": torch.tensor([[0, 1], [3, 2]]),
        "bool_scalar": torch.tensor(True),
        "array": torch.tensor([1, 2]).numpy(),
    }
    compared = 0
    for source in sources:
        a = variables["a"] = LAYOUTS[layout](torch.arange(-32.0, 32).view(4, 4, 4)).requires_grad_()
        expression = eval(f"lambda: {source}", variables)
        try:
            result = expression()
        except (IndexError, RuntimeError) as error:
            with pytest.raises(type(error)):
                tensorsan.explain(expression)
            continue
        seen = tensorsan.explain(expression).to_dict()["expressions"][0]
        first = result[0] if isinstance(result, tuple) else result
        if isinstance(first, torch.Tensor) and not first.is_sparse:
            # While it is traced, reshape calls view where it would call its own shortcut for view.
            grad_fn = first.grad_fn and type(first.grad_fn).__name__.replace("ReshapeAlias", "View")
            assert seen["grad_fn"] == grad_fn, source
            expected = (first.shape, first.stride(), first.storage_offset())
            assert tuple(seen["layout"][key] for key in ("shape", "strides", "offset")) == expected, source
        assert seen["relation"] == relation_in_plain_torch(result, a), source
        assert a.grad is None and not seen["notes"] and not seen["modifies"], source
        compared += 1
    assert compared > 0.85 * len(sources)
