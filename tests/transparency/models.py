"""Small random models of many architectures: training with fused AdamW, then generating with beams."""

import functools
import sys

import torch
import transformers
from digests import show

SIZES = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {**SIZES, "num_key_value_heads": 2}
ARCHITECTURES = {
    "mixtral": {**GROUPED, "num_local_experts": 4},
    "mamba": {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "t5": {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "decoder_start_token_id": 0},
    "gpt2": {"vocab_size": 99, "n_embd": 32, "n_layer": 2, "n_head": 4},
    "llama": GROUPED,
    "qwen3_moe": {**GROUPED, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "head_dim": 8},
    "gemma2": {**GROUPED, "head_dim": 8, "sliding_window": 4},
    "gpt_neox": SIZES,
    "phi3": GROUPED,
    "bloom": {"vocab_size": 99, "hidden_size": 32, "n_layer": 2, "n_head": 4},
    "opt": {"vocab_size": 99, "hidden_size": 32, "ffn_dim": 48, "num_hidden_layers": 2, "num_attention_heads": 4},
    "falcon_mamba": {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "bart": {"vocab_size": 99, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48},
}


def results(name):
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name], **tokens)
    family = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model, batch = family.from_config(config), torch.randint(3, 99, (2, 9))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(2):
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
    return list(model.parameters()), model.eval().generate(batch, num_beams=3, max_new_tokens=5, do_sample=False)


transformers.logging.set_verbosity_error()
torch.set_num_threads(1)
for name in list(ARCHITECTURES)[: max(3, round(len(ARCHITECTURES) * float(sys.argv[1])))]:
    show(name, functools.partial(results, name))
