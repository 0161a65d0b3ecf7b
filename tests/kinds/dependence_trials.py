"""usage: dependence_trials.py SEED TRIALS, under `tensorsan run`. Prints how often each verdict was right and wrong.

Each trial gives a partly unwritten tensor to a few random operators. The truth is found by running the same operators
with many values in place of the unwritten ones.
"""

import json
import random
import sys
from collections import Counter

import torch

from tensorsan.watch import _core


def noise(rng, shape, dtype=torch.bool):
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    return torch.randint(0, 2, shape, generator=generator).to(dtype)


def broadcast_shape(rng, x):
    return [rng.choice([size, 1]) for size in x.shape][rng.randint(0, x.ndim) :]


def some_dim(rng, x):
    return rng.randrange(-x.ndim, x.ndim)


def patched(rng, x):
    x = x.clone()
    x[rng.randrange(len(x))] = 1
    return x


def assigned(rng, x):
    target = torch.zeros(*x.shape, 2)
    target[x != 1] = 5
    return target


OPERATORS = [
    lambda rng, x: x.transpose(0, -1),
    lambda rng, x: x.flip(some_dim(rng, x)),
    lambda rng, x: x[rng.randrange(len(x)) :],
    lambda rng, x: x.contiguous().clone(),
    lambda rng, x: x.to(rng.choice([torch.float64, torch.float32, torch.bfloat16])),
    lambda rng, x: x + noise(rng, broadcast_shape(rng, x), torch.int32),
    lambda rng, x: x * noise(rng, broadcast_shape(rng, x)),
    lambda rng, x: x.clone().mul_(noise(rng, broadcast_shape(rng, x))),
    lambda rng, x: torch.where(noise(rng, broadcast_shape(rng, x)), x, 0),
    lambda rng, x: torch.where(noise(rng, broadcast_shape(rng, x)), torch.ones_like(x), x),
    lambda rng, x: x.masked_fill(noise(rng, broadcast_shape(rng, x)), 0),
    lambda rng, x: x.sum(some_dim(rng, x), keepdim=rng.random() < 0.5),
    lambda rng, x: x.sum([0, -1] if x.ndim > 1 else [0], keepdim=True),
    lambda rng, x: x.index_select(some_dim(rng, x), torch.tensor([0, 0])),
    lambda rng, x: torch.cat([x, torch.ones_like(x)], some_dim(rng, x)),
    patched,
]
# Each loses what the values were, so that a second one might be constant for reasons that no rule can know.
DECISIONS = [
    lambda rng, x: x != 1,
    assigned,
    lambda rng, x: (x != 1) & noise(rng, broadcast_shape(rng, x)),
    lambda rng, x: (x != 1) | noise(rng, broadcast_shape(rng, x)),
    lambda rng, x: (x != 1).any(some_dim(rng, x), keepdim=True),
    lambda rng, x: (x != 0).all(some_dim(rng, x)),
]


def compute(seed, filler):
    """With None for `filler`, the elements stay unwritten."""
    rng = random.Random(seed)
    shape = [rng.randint(2, 4) for _ in range(rng.randint(1, 3))]
    dtype = rng.choice([torch.float32, torch.float64, torch.int64])
    is_written = noise(rng, shape)
    x = torch.empty(shape, dtype=dtype) if filler is None else filler(shape, dtype)
    x.masked_fill_(is_written, 1)
    steps = rng.choices(OPERATORS, k=rng.randint(1, 4))
    if rng.random() < 0.6:
        steps.insert(0, rng.choice(DECISIONS))
    for step in steps:
        x = step(rng, x if x.ndim else x[None])
    return x.reshape(-1) if x.is_contiguous() else x


def constant(value):
    return lambda shape, dtype: torch.full(
        shape, value if dtype.is_floating_point or value == value else 7, dtype=dtype
    )


def main(seed, trials):
    verdicts = Counter()
    for trial in range(seed, seed + trials):
        first, *others = (compute(trial, constant(value)).double() for value in (1, 0, 1000, float("nan")))
        depends = torch.stack([other != first for other in others]).any(0)
        result = compute(trial, None)
        for index in torch.ones_like(depends).nonzero().tolist():
            is_flagged = bool(_core.count_uninitialized(result[tuple(index)]))
            is_dependent = bool(depends[tuple(index)])
            verdicts[f"{'flagged' if is_flagged else 'passed'} {'dependent' if is_dependent else 'sound'}"] += 1
            if is_flagged and not is_dependent:
                print("trial", trial, "element", index, file=sys.stderr)
    print(json.dumps(verdicts))


main(*map(int, sys.argv[1:]))
