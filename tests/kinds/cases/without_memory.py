"""Tensors that only stand for others are never judged. The plain tensors inside them are."""

import ctypes
import warnings

import torch
import torch._dynamo
import torch.distributed as dist
from support.cases import faulty, legal, unchecked
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

warnings.simplefilter("ignore")
torch.compile(torch.neg, backend="aot_eager")(torch.ones(1))  # Imports what each case would import again.


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, func(*args, **kwargs))


def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    return init_device_mesh("cpu", (1,))


def slices(x):
    y = torch.zeros_like(x)
    y[:, 1:] = x[:, :-1]
    y[0].mul_(2)
    return torch.stack([y, x], dim=-1)[1:].sum() + torch.slice_scatter(y, y[:1], 0, 0, 1).diagonal().sum()


@legal
def fake_tensors():
    with FakeTensorMode():
        slices(torch.ones(3, 4, requires_grad=True)).backward()


@legal
def symbolic_sizes():
    make_fx(torch.func.functionalize(slices), tracing_mode="symbolic")(torch.ones(3, 4))


@legal
def meta_tensors():
    slices(torch.ones(3, 4, device="meta", requires_grad=True)).backward()


@legal
def traced_for_compilation():
    torch.compile(slices, backend="aot_eager", fullgraph=True)(torch.ones(3, 4, requires_grad=True)).backward()


@legal
def exported_and_decomposed():
    class Model(torch.nn.Module):
        def forward(self, x):
            return slices(x)

    torch.export.export(Model(), (torch.ones(3, 4),)).run_decompositions().module()(torch.ones(3, 4))


@legal
def checked_operator():
    @torch.library.custom_op("cases::into", mutates_args=("out",))
    def into(x: torch.Tensor, out: torch.Tensor) -> None:
        out.copy_(x.sin())

    torch.library.opcheck(into, (torch.ones(4), torch.zeros(4)))


@legal
def transforms():
    x = torch.ones(3, 4)
    torch.func.vmap(torch.func.grad(slices))(torch.ones(2, 3, 4))
    torch.func.jacfwd(slices)(x)
    torch.func.functionalize(slices)(x)


@legal
def zero_tensors():
    zeros = torch._efficientzerotensor(3, 4)
    assert torch.stack([zeros[0] * 2, zeros[1] + torch.ones(4)]).sum() == 4


@legal
def nested_and_sparse():
    for layout in (torch.strided, torch.jagged):
        nested = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=layout, requires_grad=True)
        torch.cat((nested * 2).unbind()).sum().backward()
    sparse = torch.eye(3).to_sparse()
    assert torch.stack([sparse, sparse]).to_dense().sum() == 6


@legal
def wrapper_subclass():
    x = Wrapper(torch.ones(3, 4))
    assert slices(x).inner == slices(x.inner)
    with torch._C._DisableTorchDispatch():
        bare = x.view(12)
    assert torch.cat([bare.to("meta"), bare.to("meta")]).shape == (24,)


@legal
def sharded_and_clipped():
    model = fully_shard(torch.nn.Linear(4, 4), mesh=one_rank())
    for _ in range(2):
        model(torch.ones(2, 4)).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        torch.optim.AdamW(model.parameters()).step()


@legal
def released_weight_in_a_dry_run():
    weight = torch.ones(4, 4)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = mode.from_tensor(weight)
        weight.untyped_storage().resize_(0)
        assert (weight @ fake).shape == (4, 4)


@faulty("bad-metadata", "aten::mul read a float32[4] tensor whose storage has been released")
def mode_that_brings_a_weight_back(fixed):
    weight = torch.ones(4)

    class Offloaded(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if fixed:
                weight.untyped_storage().resize_(16)
                weight.fill_(1)
            return func(*args, **kwargs or {})  # CULPRIT

    weight.untyped_storage().resize_(0)
    with Offloaded():
        weight * 2


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[10] tensor")
def overrun_of_a_local_shard(fixed):
    shard = distribute_tensor(torch.ones(10), one_rank(), [Shard(0)]).to_local()
    ctypes.memset(shard.data_ptr(), 0, 40 if fixed else 44)  # CULPRIT


@faulty("bad-metadata", "aten::mul read a float32[10] tensor whose storage has been released")
def released_local_shard(fixed):
    sharded = distribute_tensor(torch.ones(10), one_rank(), [Shard(0)])
    sharded.to_local().untyped_storage().resize_(40 if fixed else 0)
    sharded * 2  # CULPRIT


@faulty("out-of-bounds-write", "memset wrote just past the end of a float32[10] tensor")
def overrun_inside_a_dispatch(fixed):
    class Cleared(Wrapper):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            ctypes.memset(args[0].inner.data_ptr(), 0, 40 if fixed else 44)  # CULPRIT
            return args[0]

    Cleared(torch.ones(10)).zero_()


@faulty("bad-metadata", "aten::mul read a float32[4] tensor whose data pointer is null")
def plain_tensor_at_address_zero(fixed):
    memory = torch.ones(4)
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr() if fixed else 0, memory.device, 16)
    torch.tensor([]).set_(storage) * 2  # CULPRIT


@faulty("bad-metadata", "aten::mul read a float32[2, 2, 2, 2, 2, 16, 2, 16] tensor whose storage has been released")
def many_dimensions(fixed):
    state = torch.ones([2] * 14).transpose(3, 9)
    state.untyped_storage().resize_(4 << 14 if fixed else 0)
    state * 2  # CULPRIT


@legal
@unchecked("more than 8 dimensions")
def many_dimensions_in_no_order():
    assert torch.ones([2] * 10).permute(*range(9, -1, -1)).sum() == 1024


@legal
@unchecked("other devices")
def another_device():
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
    assert (torch.ones(2, device="lazy") * 2).cpu().sum() == 4
