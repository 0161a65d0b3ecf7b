"""Trains a transformer on a GPU, and prints the cost of a step as JSON. cuda_overhead.py runs it in each setting.

With --count, which needs the simulator, it prints the work that a step gives the driver in place of a time.
With --kernel, each step also launches one kernel of its own.
"""

import ctypes
import json
import statistics
import sys
import time

import torch

COUNTS = "--count" in sys.argv
LAYERS, WIDTH, BATCH, LENGTH, WORDS = (2, 64, 4, 16, 100) if COUNTS else (6, 512, 32, 256, 8000)
WARM_UP, STEPS = (12, 4) if COUNTS else (20, 50)
COUNTERS = ("operators", "synchronisations", "polls", "launches", "copied bytes", "set bytes")


def make_step():
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True) for _ in range(LAYERS)]
    model = torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH), *layers, torch.nn.Linear(WIDTH, WORDS)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(WORDS, (BATCH, LENGTH), device="cuda")
    gpu = None
    if "--kernel" in sys.argv:
        from tensorsan.selftest.routines import Gpu

        gpu = Gpu("cuda:0")

    def step():
        optimizer.zero_grad()
        logits = model(tokens)
        if gpu:
            kept = torch.empty_like(logits)
            gpu.copy(kept.data_ptr(), logits.data_ptr(), logits.numel())
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()

    return step


def count(step):
    counter = ctypes.CDLL(None).cudasim_count
    counter.restype = ctypes.c_size_t
    before = {name: counter(name.encode()) for name in COUNTERS}
    for _ in range(STEPS):
        step()
    return {name: (counter(name.encode()) - before[name]) / STEPS for name in COUNTERS}


def measure(step):
    rounds = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS // 5):
            step()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / (STEPS // 5))
    return {"seconds": statistics.median(rounds), "gpu": torch.cuda.get_device_name()}


def main():
    step = make_step()
    for _ in range(WARM_UP):
        step()
    figures = count(step) if COUNTS else measure(step)
    print(json.dumps({**figures, "reserved bytes": torch.cuda.max_memory_reserved()}))


if __name__ == "__main__":
    main()
