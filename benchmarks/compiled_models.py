"""Compiles small models of transformers with Inductor, and runs two training steps of each in three settings.

The results must be the same bits, with the same number of graphs and no finding. The first run fills Inductor's cache,
so a miss in a later one would show that tensorsan changes its keys. Arguments choose models.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile

from gaps import show_unchecked

TEXT = """
    bert roberta distilbert albert electra gpt2 gpt_neox opt llama mistral qwen2 gemma olmo2 bloom falcon
""".split()  # noqa: SIM905
IMAGES = ["vit", "resnet", "convnext", "poolformer", "regnet"]
RUN = [sys.executable, "-m", "tensorsan", "run"]
SETTINGS = {"--compare-eager": [*RUN, "--compare-eager"], "plain": [sys.executable], "default": RUN}
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 64,
    "vocab_size": 99,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "embedding_size": 32,
    "ffn_dim": 64,
    "hidden_dim": 64,
    "word_embed_proj_dim": 32,
    "image_size": 32,
    "num_stages": 1,
    "num_encoder_blocks": 1,
    "hidden_sizes": [32],
    "depths": [1],
    "groups_width": 16,
}


def make(name):
    import torch
    import transformers

    defaults = transformers.AutoConfig.for_model(name)
    settings = {key: value for key, value in SMALL.items() if hasattr(defaults, key)}
    settings |= {key: 0.0 for key in vars(defaults) if "drop" in key}  # What is random could not be compared.
    settings.pop("head_dim", None) if name == "falcon" else None
    config = transformers.AutoConfig.for_model(name, **settings)
    if name in IMAGES:
        model = transformers.AutoModelForImageClassification.from_config(config)
        return model, {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])}
    is_masked = name in ("bert", "roberta", "distilbert", "albert", "electra")
    model = (transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM).from_config(config)
    tokens = torch.randint(3, 99, (2, 12))
    return model, {"input_ids": tokens, "labels": tokens}


def train(names):
    import torch

    counters = torch._dynamo.utils.counters
    for name in names:
        torch.manual_seed(0)
        torch._dynamo.reset()
        counters.clear()
        model, inputs = make(name)
        compiled, optimizer = torch.compile(model.train()), torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            compiled(**inputs).loss.backward()
            optimizer.step()
        digest = hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.state_dict().values()))
        figures = [
            digest.hexdigest()[:12],
            counters["stats"]["unique_graphs"],
            counters["inductor"]["fxgraph_cache_miss"],
        ]
        print(json.dumps([name, *figures]), flush=True)


def main(names):
    rows, failed = {}, False
    with tempfile.TemporaryDirectory() as cache:
        for setting, command in SETTINGS.items():
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
            done = subprocess.run(
                [*command, __file__, "--train", *names], capture_output=True, text=True, env=environment
            )
            show_unchecked(setting, done.stderr)
            if done.returncode or (setting != "plain" and "tensorsan: no findings" not in done.stderr):
                failed = True
                print(done.stderr, flush=True)
            for name, *figures in map(json.loads, done.stdout.splitlines()):
                rows.setdefault(name, []).append(figures)
    for name, (first, *later) in rows.items():
        is_same = all(each == [*first[:2], 0] for each in later)
        failed |= not is_same
        print(f"{name:12} {first[1]} graphs, {'the same bits, graphs and cache keys' if is_same else [first, *later]}")
    return failed


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train(sys.argv[2:])
    else:
        sys.exit(main(sys.argv[1:] or TEXT + IMAGES))
