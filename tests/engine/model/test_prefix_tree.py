"""A prefix tree gives the same logits as an ordinary batch, and is used only where it does."""

import pytest
import torch
from hypothesis import given, strategies as st

from shamrun.engine.model.speedups import prefix_tree
from shamrun.engine.model.speedups.prefix_tree import PrefixTree
from support.models import random_model

CPU = torch.device("cpu")


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=10))
def test_a_tree_holds_each_distinct_prefix_once(sequences):
    tree = PrefixTree.from_sequences(sequences, CPU)
    assert len(tree.tokens) == len({tuple(s[: k + 1]) for s in sequences for k in range(len(s))})
    assert tree.branches.flatten()[tree.flat_indices].tolist() == list(range(len(tree.tokens)))
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == sequence
        assert tree.positions[path].tolist() == list(range(len(sequence)))


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gpt2", "gpt_neox"])
def test_a_tree_gives_the_logits_of_each_sequence_alone(architecture):
    shared, plain = random_model(architecture), random_model(architecture, prefix_trees=False)
    assert shared.uses_prefix_trees
    sequences = [[1, 70, 71, 72, 73], [1, 70, 71], [1, 70, 80, 81, 82, 83, 84], [90], [1, 70, 71]]
    tree = PrefixTree.from_sequences(sequences, CPU)
    logits = shared.network(**tree.model_inputs(), use_cache=False).logits[0]
    for sequence, path in zip(sequences, tree.paths, strict=True):
        alone = plain.network(torch.tensor([sequence])).logits[0]
        torch.testing.assert_close(logits[path], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["mistral", "lfm2"])
def test_windows_and_convolutions_take_the_plain_path(architecture):
    assert not random_model(architecture).uses_prefix_trees


def test_a_model_that_mixes_tokens_outside_attention_is_detected_without_its_config():
    network = random_model("llama", prefix_trees=False).network
    network.model.layers[0].mlp.register_forward_hook(lambda module, args, out: out + 1e-3 * out.roll(1, 1))
    assert not prefix_tree.try_enable(network)
    assert network.config._attn_implementation == "sdpa"
