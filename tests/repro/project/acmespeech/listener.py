import ctypes

import torch


class Listener(torch.nn.Module):
    def __init__(self, features, letters):
        super().__init__()
        self.secret_body = torch.nn.Sequential(torch.nn.Linear(features, 64), torch.nn.ReLU())
        self.secret_head = torch.nn.Linear(64, letters)

    def loss(self, audio, transcript, transcript_lengths):
        scores = self.secret_head(self.secret_body(audio)).log_softmax(-1)
        frames = torch.full((audio.shape[1],), len(audio))
        return torch.nn.functional.ctc_loss(scores, transcript, frames, transcript_lengths, zero_infinity=True)


def graph_penalty(edges, nodes):
    weights = torch.rand(edges.shape[1]) * 0.7391
    return torch.sparse_coo_tensor(edges, weights, (nodes, nodes)).to_dense().mean()


def export(weight, transposed):
    staging = torch.zeros(weight.shape)
    address = (weight.t() if transposed else weight).contiguous().data_ptr()
    ctypes.memmove(staging.data_ptr(), address, staging.nbytes)
