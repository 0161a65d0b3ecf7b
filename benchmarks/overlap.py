"""Times `overlap` on views of a 20,000 x 20,000 tensor: chosen hard pairs, and the slowest of many random ones."""

import random
import time

import torch

from tensorsan import overlap

SIDE = 20_000
PAIRS = [
    "x[::2], x[1::2]",
    "x[:, ::2], x[:, 1::2]",
    "x[::2, ::2], x.t()[1::2, ::3]",
    "x[::2, :10_000:3], x[::3, 10_000::5]",
    "x.view(-1)[::20_001], x.view(-1)[1::20_001]",
    "x.diagonal(), x.view(10_000, 40_000)[::3, 1::2]",
]


def seconds(a, b):
    start = time.process_time()
    overlap(a, b)
    return time.process_time() - start


def random_view(x, generator):
    shape = generator.choice([(SIDE, SIDE), (SIDE // 2, SIDE * 2), (SIDE, 100, 200), (125, 160, 40, 500), (SIDE**2,)])
    view = x.view(shape).view(generator.choice([torch.uint8, torch.float16, torch.float32]))
    ends = [sorted(generator.sample(range(size), 2)) if generator.random() < 0.5 else (1, size) for size in view.shape]
    return view[tuple(slice(first, last, generator.choice([1, 2, 2, 3, 4, 6, 7, 101])) for first, last in ends)]


def main():
    x, generator = torch.empty(SIDE, SIDE), random.Random(0)  # Never touched, so it takes no memory.
    for pair in PAIRS:
        print(f"{1000 * seconds(*eval(pair)):8.2f} ms  {pair}")
    times = sorted(seconds(random_view(x, generator), random_view(x, generator)) for _ in range(5000))
    print(
        f"{1000 * times[-1]:8.2f} ms  the slowest of {len(times):,} random pairs (median {1000 * times[2500]:.2f} ms)"
    )


if __name__ == "__main__":
    main()
