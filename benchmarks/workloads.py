"""The programs that overhead.py times. Run as a script, one of them takes turns on command from standard input."""

import ctypes
import os
import resource
import sys
import time

import torch
from torch import nn


def training(model, batch, loss_of=lambda output: output.square().mean()):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        loss_of(model(batch)).backward()
        optimizer.step()

    return step


def transformer(scale, wrap=lambda model: model):
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 128), nn.TransformerEncoder(layer, 2), nn.Linear(128, 1000))
    return training(wrap(model), torch.randint(1000, (8 * scale, 64)))


def compiled(scale):
    return transformer(scale, torch.compile)


def convnet(scale):
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)

    model = nn.Sequential(*block(3, 32), *block(32, 64), *block(64, 64), nn.Flatten(), nn.Linear(1024, 10))
    return training(model, torch.randn(16 * scale, 3, 32, 32))


def generate(scale):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=8000, bos_token_id=0, eos_token_id=0)
    model, prompt = GPT2LMHeadModel(config).eval(), torch.randint(1, 8000, (scale, 16))
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)


def raw_pointers(scale):
    weight, x = torch.randn(128, 128), torch.randn(128 * scale, 128)

    def step():
        product = x @ weight
        out = torch.empty_like(product)
        ctypes.memmove(out.data_ptr(), product.data_ptr(), out.nbytes)
        return out @ weight

    return step


def tiny_mlp(scale):
    return training(
        nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4)),
        torch.randn(8 * scale, 16),
    )


WORKLOADS = {
    function.__name__: function for function in (transformer, compiled, convnet, generate, raw_pointers, tiny_mlp)
}


def serve(name, scale, threads, live, anomaly):
    """Each line of input is a number of steps. Each answer is their seconds, and the peak memory in kB."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    torch.autograd.set_detect_anomaly(bool(anomaly))
    _alive = [torch.ones(64) for _ in range(live)]
    step = WORKLOADS[name](scale)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            step()
        print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))
