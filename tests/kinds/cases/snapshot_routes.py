"""snapshot-overwritten: its variants, NumPy, and the routes that `protect()` sees."""

import copy
import ctypes
import io
import random

import numpy as np
import pytest
import torch
from snapshots import Pictures, copy_if, epochs, ramp, train, trained
from support.cases import faulty, legal, setups
from torch import nn

import tensorsan


@faulty("snapshot-overwritten", "a state_dict() ... restoring it changes nothing")
def weights_swapped_for_an_evaluation(fixed):
    model, average = nn.Linear(3, 2), nn.Linear(3, 2)
    own = copy_if(fixed, model.state_dict())  # CULPRIT
    model.load_state_dict(average.state_dict())
    model.load_state_dict(own)


@faulty("snapshot-overwritten", "it is loaded into another module with the later values")
def best_weights_loaded_elsewhere(fixed):
    model, optimizer = trained()
    best = copy_if(fixed, model.state_dict())  # CULPRIT
    train(model, optimizer)
    nn.Linear(3, 2).load_state_dict(best)


@faulty("snapshot-overwritten", "a detached parameter was kept without a copy", ".detach().clone()")
def backup_by_data(fixed):
    model, optimizer = trained()
    backup = [copy_if(fixed, each.data) for each in model.parameters()]  # CULPRIT
    train(model, optimizer)
    for each, old in zip(model.parameters(), backup, strict=True):
        each.data.copy_(old)


@faulty("snapshot-overwritten", "3 entries of a list are one float32[3] tensor")
def views_kept_by_another_object(fixed):
    class Recorder:
        def __init__(self):
            self.rows = []

        def add(self, table):
            self.rows.append(copy_if(fixed, table[1]))  # CULPRIT

    table, recorder = ramp(2, 3), Recorder()
    for _ in range(3):
        recorder.add(table.mul_(2))
    return torch.cat(recorder.rows).tolist()


@faulty("snapshot-overwritten", "3 entries of a list are one float32[3] tensor")
def generator_that_yields_its_state(fixed):
    def states(x):
        for _ in range(3):
            x.add_(1)
            yield copy_if(fixed, x)  # CULPRIT

    return torch.stack(list(states(ramp(3)))).tolist()


@faulty("snapshot-overwritten", "3 entries of a list are one float32[2] tensor", ".copy()")
def history_of_arrays(fixed):
    model, optimizer = trained()
    history = []
    for _ in range(3):
        train(model, optimizer)
        history.append(copy_if(fixed, model.bias.detach().numpy()))  # CULPRIT
    return np.array(history).tolist()


@faulty("snapshot-overwritten", "3 entries of a list are one float32[1, 2] tensor")
def history_of_arrays_stacked_along_a_new_axis(fixed):
    x, history = torch.ones(1, 2), []
    for _ in range(3):
        x += 1
        history.append(copy_if(fixed, x.numpy()))  # CULPRIT
    return np.stack(history, axis=1).tolist()


@faulty("snapshot-overwritten", "a forward hook kept a float32[3] tensor, and aten::add_ then changed it")
def hook_of_a_wrapper_before_a_residual(fixed):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Tanh()
            self.inner.register_forward_hook(self.keep)

        def keep(self, module, inputs, output):
            self.features = output.clone() if fixed else output  # CULPRIT

        def forward(self, x):
            out = self.inner(x)
            out += x
            return out * 2

    block = Block()
    block(ramp(3))
    return block.features.tolist()


@faulty("snapshot-overwritten", "a forward hook kept a float32[3] tensor, and aten::relu_ then changed it")
def one_hook_for_every_layer(fixed):
    model, outputs = nn.Sequential(nn.Tanh(), nn.ReLU(inplace=not fixed)), []
    for each in model:
        each.register_forward_hook(lambda module, inputs, output: outputs.append(output))  # CULPRIT
    model(-ramp(3))
    return [output.min().item() for output in outputs]


@faulty("snapshot-overwritten", "`__getitem__` changes the data set's own memory with NumPy's subtract")
def item_centred_by_numpy(fixed):
    array = np.ones((4, 3), dtype=np.float32)

    def fetch(pictures, index):
        picture = copy_if(fixed, array[index])
        picture -= 0.5  # CULPRIT
        return torch.tensor(picture)

    return epochs(fetch)


@faulty("snapshot-overwritten", "two optimizers share a float32[3] tensor of state")
def state_assigned_to_two_adams(fixed):
    points = [nn.Parameter(ramp(3)) for _ in range(2)]
    optimizers = [torch.optim.Adam([point], foreach=True) for point in points]
    for turn in range(5):
        points[turn % 2].square().sum().backward()
        optimizers[turn % 2].step()  # CULPRIT
        if not turn:
            optimizers[1].state[points[1]] = copy_if(fixed, optimizers[0].state[points[0]])


@faulty("snapshot-overwritten", "view was overwritten before it was copied", "the view was taken here")
def swap_through_a_variable(fixed):
    x = ramp(3)
    old = copy_if(fixed, x[0])
    x[0] = x[2]
    x[2] = old  # CULPRIT


@faulty("snapshot-overwritten", "view was overwritten before it was copied")
def rotation_of_three(fixed):
    x = ramp(3, 2)
    x[0], x[1], x[2] = x[1], x[2], x[0].clone() if fixed else x[0]  # CULPRIT


@faulty("snapshot-overwritten", "view was overwritten before it was copied", "randperm")
def shuffled_by_python(fixed):
    rows = ramp(8, 2)
    random.Random(0).shuffle(rows.tolist() if fixed else rows)  # CULPRIT


@faulty("snapshot-overwritten", "NumPy... changed a protected float32[3] tensor")
def protected_from_numpy(fixed):
    x = ramp(3)
    array = copy_if(fixed, x.numpy())
    with tensorsan.protect(x):
        array[1] = 0  # CULPRIT


@faulty("snapshot-overwritten", "memset changed a protected float32[2] tensor")
def protected_from_native_code(fixed):
    model, other = nn.Linear(3, 2), torch.ones(2)
    address = (other if fixed else model.bias).data_ptr()
    with tensorsan.protect(model):
        ctypes.memset(address, 0, 8)  # CULPRIT


@faulty("snapshot-overwritten", "a protected float32[3] tensor has changed, by no operator", "was noticed here")
def protected_from_a_ctypes_array(fixed):
    x = ramp(3)
    floats = (ctypes.c_float * 3).from_address(x.data_ptr())  # CULPRIT
    with tensorsan.protect({"x": x, "epoch": 3}):
        floats[0] = 1 if fixed else 5


@setups("python")
@faulty("snapshot-overwritten", "aten::add_ changed a protected float32[2, 3] tensor")
def protect_starts_watching(fixed):
    model, optimizer = trained()
    tensorsan.protect(copy_if(fixed, model.weight.detach()))
    model(ramp(3)).sum().backward()
    optimizer.step()  # CULPRIT


@legal
def protect_names_what_it_cannot_take():
    with pytest.raises(TypeError, match="takes tensors, modules, or containers of them, not int"):
        tensorsan.protect(3)
    for _ in range(20):
        tensorsan.protect(ramp(3), torch.empty(0))  # Each is freed at once, and its memory is used again.
        ramp(3).zero_()


@legal
def checkpoint_that_is_live_from_the_start():
    torch.manual_seed(0)
    model = nn.Linear(3, 2)
    optimizer, checkpoint = torch.optim.Adam(model.parameters()), {"model": model.state_dict()}
    for _ in range(3):
        train(model, optimizer)
        torch.save(checkpoint, io.BytesIO())
    resumed = copy.deepcopy(model)
    heir = torch.optim.Adam(resumed.parameters())
    heir.load_state_dict(optimizer.state_dict())
    for _ in range(3):
        train(resumed, heir)
    return resumed.bias.tolist()


@legal
def data_sets_with_state_of_their_own():
    scratch, done = torch.zeros(4, 3), set()

    def through_scratch(pictures, index):
        scratch[index] = pictures.pixels[index]
        return scratch[index].div_(2).clone()

    def once(pictures, index):
        if index not in done:
            done.add(index)
            pictures.pixels[index].div_(2)
        return pictures.pixels[index].clamp_(max=5)

    def counting(self, index):
        self.pixels[index] += 1
        return torch.from_numpy(np.ones((2, 3))[1]).mul_(2).mul_(2)

    return epochs(through_scratch), epochs(once), epochs(counting), len(Pictures(once))


@legal
def hooks_that_keep_what_they_want():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(inplace=True), nn.ReLU(inplace=True), nn.Linear(8, 1))
    shapes, after, total = {}, [], torch.zeros(8)
    model[0].register_forward_hook(lambda module, inputs, output: shapes.update(first=output))
    model[1].register_forward_hook(lambda module, inputs, output: after.append(output.detach()))
    model[1].register_forward_hook(lambda module, inputs, output: total.add_(output.detach()) * 1)
    model(ramp(3)).backward()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    return shapes["first"].shape, after[0].tolist(), total.tolist(), compiled(ramp(3)).tolist()
