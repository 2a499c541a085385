"""A small Llama whose weights are set by hand, so that its circuit is known.

A prompt is three objects and a last word, as in ``key pen ring is``. L0H0 reads the first object, and L1H0
passes that on. L0H1 reads the second. Together they choose one of sixteen names. L0H2 and L0H3 write the
third object into the logits with opposite signs. The other heads, and the MLPs, do nothing.
"""

import itertools

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.tasks.pairs import PromptPair
from shamrun.engine.tasks.word_lists import word_list
from support.hooked_models import TOKENIZER

FIRST, SECOND, THIRD = (word_list("objects")[k : k + 4] for k in (0, 4, 8))
NAMES = dict(zip(itertools.product(range(4), repeat=2), word_list("names"), strict=False))
# The residual stream has four dimensions per variable. Its last holds a constant so large that the norms
# only rescale.
WORD_1, WORD_2, WORD_3, READ_1, OUT_1, OUT_2 = (slice(k, k + 4) for k in range(0, 24, 4))
WIDTH = 32
CONSTANT = 1000.0
TOKENS = 5


@torch.no_grad()
def network(groups=4):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = AutoConfig.for_model("llama", vocab_size=len(TOKENIZER), num_key_value_heads=groups, **sizes)
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        weight.fill_(CONSTANT / WIDTH**0.5 if "norm" in name else 0)
    embeddings, eye = model.model.embed_tokens.weight, torch.eye(4)
    embeddings[:, -1] = CONSTANT
    for words, dims in ((FIRST, WORD_1), (SECOND, WORD_2), (THIRD, WORD_3)):
        embeddings[TOKENIZER.convert_tokens_to_ids(words), dims] = eye

    def make_copy_head(layer, head, source, target, gain):
        """Make a head copy dimensions. Its queries and keys are zero, so it averages the tokens so far."""
        attention = model.model.layers[layer].self_attn
        head_dims = slice(8 * head, 8 * head + 4)
        attention.v_proj.weight[head_dims, source] = eye
        attention.o_proj.weight[target, head_dims] = gain * eye

    make_copy_head(0, 0, WORD_1, READ_1, 1)
    make_copy_head(1, 0, READ_1, OUT_1, 6 * TOKENS / (1 / 2 + 1 / 3 + 1 / 4 + 1 / 5))
    make_copy_head(0, 1, WORD_2, OUT_2, 6 * TOKENS)
    make_copy_head(0, 2, WORD_3, OUT_2, 20 * TOKENS)
    make_copy_head(0, 3, WORD_3, OUT_2, -20 * TOKENS)
    for (first, second), name in NAMES.items():
        row = model.lm_head.weight[TOKENIZER.convert_tokens_to_ids(name)]
        row[OUT_1.start + first] = row[OUT_2.start + second] = 1
    return model


def pair(first, second, third):
    other = (first + 1) % 4, (second + 1) % 4
    return PromptPair(
        clean=f"{FIRST[first]} {SECOND[second]} {THIRD[third]} is",
        corrupted=f"{FIRST[other[0]]} {SECOND[other[1]]} {THIRD[third]} is",
        answer=f" {NAMES[first, second]}",
        distractor=f" {NAMES[other]}",
        features={"first": first, "second": second, "third": third},
        corrupted_features={"first": other[0], "second": other[1]},
        positions={"one": FIRST[first], "two": 2},
    )


PROMPTS = PromptPairs(
    name="objects", pairs=tuple(pair(*values) for values in itertools.product(range(4), repeat=3))
)
TRUE_HYPOTHESIS = """\
keep: [embed]
nodes:
  reader: {components: [L0H0], features: [first]}
  mover: {components: [L1H0], at: end, features: [first]}
  other_reader: {components: [L0H1], at: end, features: [second]}
edges:
  - reader -> mover
  - mover -> output
  - other_reader -> output
"""
