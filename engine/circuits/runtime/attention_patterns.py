"""Reads the attention patterns of all heads on one prompt."""

from functools import partial

import numpy as np
import torch

from shamrun.engine.circuits.runtime.encoding import Tokens
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.plain_patching import pad_right


@torch.no_grad()
def attention_patterns(hooked_model: HookedModel, prompt: Tokens, queries: list[int]) -> np.ndarray:
    """Layers by heads by queries by tokens: the attention from these query positions."""
    patterns = np.zeros((hooked_model.n_layers, hooked_model.n_heads, len(queries), len(prompt)))

    def store_pattern(layer: int, pattern: torch.Tensor) -> None:
        patterns[layer] = pattern[0][:, queries].cpu().numpy()

    hooks = [
        (("pattern", layer), partial(store_pattern, layer))
        for kind, layer in hooked_model.sites
        if kind == "head" and hooked_model.has_hook("pattern", layer)
    ]
    with hooked_model.hooks(hooks):
        hooked_model.run_without_unembedding(pad_right(hooked_model, [prompt]))
    return patterns
