"""Mediation on tiny models with a change whose location is known."""

import copy

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.components import Component
from shamrun.engine.circuits.mediation.description import REASONED_ANSWER_MEASURE, REASONING_MEASURE
from shamrun.engine.circuits.mediation.request import MediationItem
from shamrun.engine.circuits.mediation.run import mediate
from shamrun.engine.circuits.mediation.set_search import find_smallest_set
from shamrun.engine.circuits.mediation.summary import summarize_mediation
from shamrun.engine.circuits.runtime.hooked_model import BASE_WEIGHTS, ModelWeights
from support import models
from support.hooked_models import TOKENIZER, make_runner, tiny_network, with_hooks, with_random_lora

ITEMS = [
    MediationItem(name=item.id, unit=item.cluster, prompt=item.prompt, answers=(" Tom",))
    for item in models.BINDING[:24]
]
TOM = TOKENIZER.encode("Tom")[1]


def as_weights(name, network):
    return ModelWeights(name, {key: weight.detach().to for key, weight in network.named_parameters()})


@torch.no_grad()
def token_log_probs(network, text, start):
    tokens = torch.tensor([TOKENIZER.encode(text)])
    scores = network(tokens).logits[0].log_softmax(-1)
    return [scores[k - 1, tokens[0, k]].item() for k in range(len(TOKENIZER.encode(start)), tokens.shape[1])]


def train_one_head(network, layer, head):
    """A copy of the model that says Tom. Only this head's slice of the output projection is trained."""
    trained = copy.deepcopy(network).requires_grad_(False)
    weight = trained.model.layers[layer].self_attn.o_proj.weight.requires_grad_()
    optimizer, tokens = (
        torch.optim.Adam([weight], 0.05),
        torch.tensor(TOKENIZER([item.prompt for item in ITEMS])["input_ids"]),
    )
    for _ in range(40):
        optimizer.zero_grad()
        (-trained(tokens).logits[:, -1].log_softmax(-1)[:, TOM].mean()).backward()
        weight.grad[:, torch.arange(48) // 12 != head] = 0
        optimizer.step()
    return trained


def test_a_change_planted_in_one_head_is_found_and_an_idle_placebo_carries_none():
    network = tiny_network("llama")
    hooked_model = with_hooks(network)
    result = mediate(
        make_runner(hooked_model),
        ITEMS,
        False,
        BASE_WEIGHTS,
        as_weights("main", train_one_head(network, 0, 2)),
        None,
    )
    (measure,) = summarize_mediation(result, result)
    assert result.trained == ["L0H2"] and measure.sets["own"].members == ["L0H2"]
    assert measure.sets["own"].items == 12 and measure.sets["own"].into_base.share.value == pytest.approx(
        1, abs=1e-3
    )
    for direction in (measure.into_base, measure.into_donor):
        assert direction["L0H2"].share == pytest.approx((1, 1, 1), abs=1e-3)
        assert all(abs(direction[f"L0H{head}"].share.value) < 1e-4 for head in (0, 1, 3))
    # A later head carries some of the change, although its own weights are unchanged.
    assert any(abs(measure.into_donor[f"L1H{head}"].share.value) > 1e-3 for head in range(4))

    placebo = mediate(make_runner(hooked_model), ITEMS, False, BASE_WEIGHTS, BASE_WEIGHTS, result)
    (idle,) = summarize_mediation(placebo, result)
    assert idle.gap == measure.gap and list(idle.sets) == ["main's"] and placebo.trained == []
    assert idle.sets["main's"].into_base.share.value == 0 == idle.everything.share.value


@pytest.mark.parametrize("change", ["lora", "every weight"])
@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "qwen2"])
def test_moving_everything_reproduces_the_donor_and_fast_equals_plain(architecture, change, tmp_path):
    network = tiny_network(architecture)
    hooked_model = with_hooks(network)
    if change == "lora":
        donor, weights = with_random_lora(network, tmp_path)
    else:
        donor = copy.deepcopy(network).requires_grad_(False)
        for weight in donor.parameters():
            weight += 0.1 * torch.randn_like(weight)
        weights = as_weights("donor", donor)
    items = [item.model_copy(update={"answers": (" Tom", " the key", " Tom has")}) for item in ITEMS[:12]]
    result, plain = (
        mediate(make_runner(hooked_model, fast), items, False, BASE_WEIGHTS, weights, None)
        for fast in (True, False)
    )
    measure = result.measures[0]
    expected = [
        sum(np.exp(sum(token_log_probs(donor, item.prompt + a, item.prompt))) for a in item.answers[:2])
        for item in items
    ]
    assert measure.donor == pytest.approx(expected, rel=1e-3)
    assert measure.base + measure.everything == pytest.approx(expected, rel=1e-3)
    for direction in ("into_base", "into_donor"):
        assert np.allclose(
            getattr(measure, direction),
            getattr(plain.measures[0], direction),
            atol=1e-3 * measure.donor.max(),
        )
    outer_components_carry = [
        name in result.trained and measure.into_base[result.components.index(name)].any()
        for name in ("embed", "norm", "unembed")
    ]
    assert outer_components_carry == [change != "lora"] * 3


def test_a_trained_key_belongs_to_every_head_of_its_group():
    network = tiny_network("qwen2")
    hooked_model = with_hooks(network)
    donor = copy.deepcopy(network).requires_grad_(False)
    donor.model.layers[1].self_attn.k_proj.weight[13] += 1
    donor.model.layers[0].self_attn.q_proj.bias[13] += 1
    result = mediate(
        make_runner(hooked_model), ITEMS[:12], False, BASE_WEIGHTS, as_weights("donor", donor), None
    )
    assert result.trained == ["L0H1", "L1H2", "L1H3"]


def test_with_no_gap_there_are_no_shares_and_no_set():
    network = tiny_network("llama")
    hooked_model = with_hooks(network)
    donor = copy.deepcopy(network).requires_grad_(False)
    donor.model.layers[0].mlp.up_proj.weight += 1e-5 * torch.randn(96, 48)
    result = mediate(make_runner(hooked_model), ITEMS, False, BASE_WEIGHTS, as_weights("donor", donor), None)
    (measure,) = summarize_mediation(result, result)
    assert not measure.gap_is_distinct and not measure.sets
    assert all(effect.share is None for effect in measure.into_base.values())


def test_reasoning_and_the_answer_after_it_are_scored_apart():
    network = tiny_network("llama")
    hooked_model = with_hooks(network)
    donor = train_one_head(network, 1, 0)
    items = [
        item.model_copy(update={"reasoning": " the key is " + "the " * k})
        for k, item in enumerate(ITEMS[:12])
    ]
    result = mediate(make_runner(hooked_model), items, False, BASE_WEIGHTS, as_weights("donor", donor), None)
    answer, reasoning = result.measures
    assert (answer.name, reasoning.name) == (REASONED_ANSWER_MEASURE, REASONING_MEASURE)
    scores = [token_log_probs(donor, item.prompt + item.reasoning + "Tom", item.prompt) for item in items]
    assert answer.donor == pytest.approx([np.exp(row[-1]) for row in scores], rel=1e-3)
    assert reasoning.donor == pytest.approx([np.mean(row[:-1]) for row in scores], abs=1e-3)


def test_the_search_drops_what_a_set_can_do_without():
    components = [Component("head", layer, 0) for layer in range(60)]
    share_by_component = {components[3]: 0.3, components[17]: 0.3, components[41]: 0.25, components[50]: 0.15}

    def shares(patch_sets):
        return np.array(
            [sum(share_by_component.get(component, 0) for component in patch_set) for patch_set in patch_sets]
        )

    assert find_smallest_set(components, shares) == {components[3], components[17], components[41]}
    assert find_smallest_set(components[:20], shares) is None
