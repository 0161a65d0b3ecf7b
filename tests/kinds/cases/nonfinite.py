"""non-finite, by the same rules on the CPU and on CUDA."""

import ctypes
import math

import torch
import torch._dynamo  # Optimizers import it, which would take seconds in each case's process.
import torch.nn.functional as F
from support.cases import DEVICE, faulty, legal, noted
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICES = ["cpu", "cuda"]
SETUPS = ["nan"]


def values(*numbers, **more):
    return torch.tensor(numbers, device=DEVICE, **more)


def layer(inputs=4, outputs=3):
    torch.manual_seed(0)
    return nn.Linear(inputs, outputs).to(DEVICE)


def step(model, loss, optimizer=None):
    model.zero_grad()
    loss.backward()
    (optimizer or torch.optim.SGD(model.parameters(), lr=0.1)).step()


@faulty("non-finite", "aten::div made NaN from 0 / 0, and backward started from it", "the first at [1, 2]", "clamp")
def ratio_of_empty_counts(fixed):
    model, counts = layer(), values([1.0, 2, 3], [4, 5, 0])
    weights = counts / counts.clamp(min=1 if fixed else 0)  # CULPRIT
    step(model, (model(torch.ones(2, 4, device=DEVICE)) * weights).sum())


@faulty("non-finite", "the gradient of `sqrt` became inf from `sqrt` at 0, and a parameter took it", "SqrtBackward0")
def root_at_zero_in_the_first_backward(fixed):
    point = nn.Parameter(values(4.0, 0.0))
    distance = (point + 1e-8 * fixed).sqrt()  # CULPRIT
    distance.sum().backward()
    torch.optim.Adam([point], foreach=True).step()


@faulty("non-finite", "softmax made NaN from a softmax over a row that is all -inf", "was set here", "finfo")
def softmax_over_padding(fixed):
    model, keep = layer(), values([1, 1, 0], [fixed, 0, 0]).bool()
    scores = model(torch.ones(2, 4, device=DEVICE)).masked_fill(~keep, -math.inf)
    weights = scores.softmax(-1)  # CULPRIT
    step(model, weights[:, 0].sum())


@faulty("non-finite", "aten::to made inf from a float16 overflow at 70,000, and it was read out", "65,504")
def cast_to_half(fixed):
    narrow = values(1.0, 70000.0).to(torch.bfloat16 if fixed else torch.float16)  # CULPRIT
    return narrow.float().sum().item()


@faulty("non-finite", "overflow at 300 * 300, and it turned a quotient into zero", "dividing by it gave zero here")
def variance_in_half(fixed):
    x = values(1.0, 300.0, dtype=torch.float32 if fixed else torch.float16)
    squares = x * x  # CULPRIT
    return (x * squares.mean().rsqrt()).tolist()


@faulty("non-finite", "aten::log made -inf from log(0), and backward started from it", "it became NaN here")
def entropy_of_a_zero(fixed):
    scale = nn.Parameter(values(1.0))
    p = values(0.0, 1.0) * scale
    logs = p.clamp(min=1e-9 * fixed).log()  # CULPRIT
    (p * logs).sum().backward()


@faulty("non-finite", "NaN came in with the data, and backward started from it", "it spread to other values here")
def missing_feature(fixed):
    model = layer()
    table = torch.tensor([[1.0, 2, 3, 4], [1, 0 if fixed else math.nan, 3, 4]])  # CULPRIT
    for row in table:
        step(model, model(row.to(DEVICE)).sum())


@faulty("non-finite", "the gradient of `mul` became NaN from the NaN in its forward pass", "too late")
def masked_after_the_product(fixed):
    weight, x = nn.Parameter(values(1.0, 1.0)), values(1.0, -1.0)
    logs = (x.where(x > 0, 1) if fixed else x).log()
    terms = weight * logs  # CULPRIT
    terms.where(x > 0, 0).sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()


@faulty("non-finite", "the gradient of `mul` became NaN from the NaN in its forward pass", "aten::log made it")
def masked_under_checkpointing(fixed):
    def block(weight, x):
        logs = (x.where(x > 0, 1) if fixed else x).log()
        return (weight * logs).where(x > 0, 0)  # CULPRIT

    weight = nn.Parameter(values(1.0, 1.0))
    checkpoint(block, weight, values(1.0, -1.0), use_reentrant=False).sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()


@faulty("non-finite", "the gradient of `mul` became NaN from the NaN in its forward pass", "aten::log made it")
def masked_under_reentrant_checkpointing(fixed):
    def block(weight, x):
        logs = (x.where(x > 0, 1) if fixed else x).log()
        return (weight * logs).where(x > 0, 0)  # CULPRIT

    weight = nn.Parameter(values(1.0, 1.0))
    checkpoint(block, weight, values(1.0, -1.0), use_reentrant=True).sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()


@faulty("non-finite", "the gradient of `Root` became inf")
def own_derivative_that_is_recorded(fixed):
    class Root(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sqrt()

        @staticmethod
        def backward(ctx, grad):
            return grad / (2 * ctx.saved_tensors[0].sqrt())  # CULPRIT

    weight = nn.Parameter(values(1.0, fixed))
    (weight.grad,) = torch.autograd.grad(Root.apply(weight).sum(), weight, create_graph=True)
    torch.optim.SGD([weight], lr=0.1).step()


@legal
def nans_dropped_under_checkpointing():
    for is_reentrant in (False, True):
        weight, x = nn.Parameter(values(1.0, 1.0)), values(1.0, -1.0)
        loss = checkpoint(lambda w, x: w * x.log().where(x > 0, 0), weight, x, use_reentrant=is_reentrant).sum()
        loss.backward()
        torch.optim.SGD([weight], lr=0.1).step()


@faulty("non-finite", "aten::div made NaN, and it was printed", "complex64[2]")
def phase_of_zero(fixed):
    z = torch.complex(values(1.0, fixed), values(1.0, 0.0))
    phase = z / z.abs()  # CULPRIT
    print(phase)


@faulty("non-finite", "aten::acos made NaN from acos(1.5), and running statistics took it")
def statistics_of_a_bad_batch(fixed):
    angles = values([0.5], [1.5]).clamp(max=1 if fixed else 2).acos()  # CULPRIT
    with torch.no_grad():
        F.batch_norm(angles, values(0.0), values(1.0), training=True)


@faulty("non-finite", "made NaN from sqrt(-1), and it decided which element was picked")
def best_of_scores_with_a_nan(fixed):
    scores = values(4.0, 1 if fixed else -1, 9).sqrt()  # CULPRIT
    return scores.argmax().item()


@noted("non-finite", "aten::div made NaN from 0 / 0, and it was cast to an integer")
def share_that_becomes_a_bucket():
    hits = values(1.0, 0.0)
    share = hits / hits  # CULPRIT
    return (share * 15).long().clamp(0, 15).tolist()


@legal
def casts_that_reckon_with_nans():
    hits = values(1.0, 0.0)
    repaired = (hits / hits).nan_to_num().long()
    dropped = hits / hits
    buckets = dropped.long()[:1] + dropped.nanmean()
    truths = (hits / hits).bool()
    first = (hits / hits)[:1].to(torch.int32)
    buckets += torch.where(hits > 0, hits.log().long(), 0).sum()
    return repaired.tolist(), buckets.tolist(), truths.tolist(), first.tolist()


@noted("non-finite", "aten::div made NaN from 0 / 0, and it was handed to Python or NumPy")
def list_of_which_a_part_may_be_used():
    hits = values(1.0, 0.0)
    return (hits / hits).tolist()[0]  # CULPRIT


@legal
def masks_and_exact_infinities():
    model = layer()
    causal = torch.full((3, 3), -math.inf, device=DEVICE).triu(1)
    allowed = values(1.0, 1.0, 0.0).log()
    scores = model(torch.ones(3, 4, device=DEVICE)) + causal + allowed
    step(model, F.cross_entropy(scores, values(0, 1, 1)))
    degrees = values(2.0, 0.0).pow(-0.5)
    print(allowed, causal, degrees.masked_fill(degrees == math.inf, 0))
    sigmoid = 1 / (1 + values(-200.0, 0.0).neg().exp())
    harmonic = 2 / values(0.0, 1.0).reciprocal().sum()
    return sigmoid.tolist(), harmonic.item(), values(0.0).log10().item()


@legal
def nans_that_are_dropped_or_meant():
    hits, totals = values(1.0, 0.0, 3.0), values(2.0, 0.0, 4.0)
    recall = hits / totals
    print(recall)
    precision = hits / totals
    print(precision.tolist(), precision[totals > 0].mean())
    share = (hits.sum() * 0 / 0).item()
    share = 0 if math.isnan(share) else share
    for _ in range(200):
        hits.sum()
    readings = values(1.0, math.nan) * 2
    print(readings, torch.full((2,), math.nan, device=DEVICE).sum())
    return recall.nanmean().item(), share, (hits / hits).nan_to_num().tolist()


@legal
def steps_that_are_skipped():
    model = layer()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for divisor in (1.0, 0.0, 1.0):
        optimizer.zero_grad()
        loss = model(torch.ones(4, device=DEVICE)).sum() * 0 / divisor
        loss.backward()
        print(loss.item())
        if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            optimizer.step()
    for _ in range(20):
        step(model, model(torch.ones(4, device=DEVICE)).sum())
    return model.bias.tolist()


@legal
def scaler_meets_an_overflow_between_two_steps_of_backward():
    weight, scaler = nn.Parameter(values(1.0)), torch.amp.GradScaler(DEVICE, init_scale=40000.0)
    optimizer, narrow = torch.optim.SGD([weight], lr=0.1), weight.half()
    scaler.scale(narrow.float().sum() + narrow.float().sum()).backward()
    scaler.unscale_(optimizer)
    print(nn.utils.clip_grad_norm_([weight], 1.0))
    scaler.step(optimizer)
    return weight.item(), weight.grad.isfinite().item()


@legal
def no_operator_waits_for_its_search():
    count = getattr(ctypes.CDLL(None), "cudasim_count", lambda _: 0)
    x = values(1.0, -math.inf).exp()
    before = count(b"polls"), count(b"synchronisations")
    for _ in range(50):
        x = (x + 1).log()
    assert (count(b"polls"), count(b"synchronisations")) == before
    return x.tolist()


@legal
def scaler_lowers_its_scale():
    model, scaler = layer(), torch.amp.GradScaler(DEVICE, init_scale=2.0**18)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(4, device=DEVICE)).half().float().sum()).backward()
        scaler.unscale_(optimizer)
        print(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**18
    return model.bias.tolist()
