"""A small Llama, trained with clipping. `sharded` is for torchrun; `compiled` goes through Inductor."""

import atexit
import os
import sys
import warnings

import torch
import torch.distributed as dist
from digests import digest, show
from transformers import LlamaConfig, LlamaForCausalLM

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}


def llama(layers):
    return LlamaForCausalLM(LlamaConfig(**SIZES, num_hidden_layers=layers, num_key_value_heads=1, use_cache=False))


def train(model, forward):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        batch = torch.randint(50, (2, 7))
        forward(batch, labels=batch).loss.backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
        optimizer.step()
        optimizer.zero_grad()


def sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model, mesh = llama(2), init_device_mesh("cpu", (dist.get_world_size(),))
    for part in (*model.model.layers, model):
        fully_shard(part, mesh=mesh)
    torch.manual_seed(dist.get_rank())
    train(model, model)
    return [parameter.full_tensor() for parameter in model.parameters()]


def compiled():
    model = llama(1)
    train(model, torch.compile(model, fullgraph=True))
    return list(model.parameters()), torch.compile(lambda x: x.sum(1))(torch.arange(12.0).view(3, 4).t())


warnings.simplefilter("ignore")
torch.set_num_threads(1)
if sys.argv[1] == "sharded":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    weights = digest(sharded())
    if dist.get_rank() == 0:
        print("weights", weights)
    dist.barrier()
    dist.destroy_process_group()
    # Also in plain torch, a gloo thread that drops a tensor while Python shuts down aborts the process.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)
else:
    show("weights", compiled)
    print("cache hits:", torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"], file=sys.stderr)
