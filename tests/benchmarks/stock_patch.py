"""Patches GPT-2's heads, MLPs and residual stream as a TransformerLens user would, and saves the effects.

python tests/benchmarks/stock_patch.py PAIRS_FILE OUTPUT
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

torch.set_grad_enabled(False)
pairs = [*map(json.loads, Path(sys.argv[1]).read_text().splitlines())]
model = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu")
clean, corrupted, answers, distractors = (
    model.to_tokens([pair[key] for pair in pairs], prepend_bos=False)
    for key in ("clean", "corrupted", "answer", "distractor")
)
ends = (clean != model.tokenizer.pad_token_id).sum(dim=1) - 1


def difference(logits):
    last = logits[range(len(pairs)), ends]
    return (last.gather(1, answers) - last.gather(1, distractors)).mean()


logits, cache = model.run_with_cache(clean)
high, low = difference(logits), difference(model(corrupted))


def recovered_share(logits):
    return (difference(logits) - low) / (high - low)


def mlp_share(layer):
    name = f"blocks.{layer}.hook_mlp_out"
    return recovered_share(
        model.run_with_hooks(corrupted, fwd_hooks=[(name, lambda _, hook: cache[name])])
    ).item()


def stream_share(layer, offset):
    """Only from the first token that differs, since a patch before it changes nothing."""
    name, positions = f"blocks.{layer}.hook_in", (range(len(pairs)), torch.minimum(starts + offset, ends))

    def patch_stream(stream, hook):
        stream[positions] = cache[name][positions]
        return stream

    return recovered_share(model.run_with_hooks(corrupted, fwd_hooks=[(name, patch_stream)])).item()


heads = patching.get_act_patch_attn_head_out_all_pos(model, corrupted, cache, recovered_share)
effects, began = {"heads": heads.tolist(), "mlps": [*map(mlp_share, range(12))]}, time.perf_counter()
starts = (clean != corrupted).int().argmax(dim=1)
effects["stream"] = [
    [stream_share(layer, k) for k in range((ends - starts).min() + 1)] for layer in range(12)
]
Path(sys.argv[2]).write_text(json.dumps(effects | {"stream seconds": time.perf_counter() - began}))
