"""A training project whose fault, which the first argument chooses, strikes at step 25."""

import sys

import torch
from acmespeech import corpus, listener

torch.set_num_threads(1)
fault = sys.argv[1]
model = listener.Listener(corpus.FEATURES, corpus.LETTERS)
optimizer = torch.optim.Adam(model.parameters(), lr=0.00317)
print("started")
for step, (audio, transcript, transcript_lengths, edges) in enumerate(corpus.loader(fault)):
    loss = model.loss(audio, transcript, transcript_lengths) + listener.graph_penalty(edges, corpus.NODES)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    listener.export(model.secret_head.weight.detach(), transposed=fault == "address" and step == 25)
