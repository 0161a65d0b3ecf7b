"""Batches that differ from run to run, as nothing is seeded."""

import torch

FEATURES, LETTERS, FRAMES, BATCH, LONGEST, NODES = 24, 30, 50, 16, 12, 700


class Utterances(torch.utils.data.Dataset):
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 40

    def __getitem__(self, step):
        transcript = torch.randint(1, LETTERS, (BATCH, LONGEST))
        edges = torch.randint(NODES, (2, 5000))
        if step == 25 and self.fault == "label":
            transcript[11, 4] = LETTERS + 3
        if step == 25 and self.fault == "edge":
            edges[1, 3456] = NODES
        return torch.randn(FRAMES, BATCH, FEATURES), transcript, torch.randint(6, LONGEST + 1, (BATCH,)), edges


def loader(fault):
    return torch.utils.data.DataLoader(Utterances(fault), batch_size=None)
