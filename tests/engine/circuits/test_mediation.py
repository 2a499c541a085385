"""Mediation on tiny models with a change whose place is known."""

import copy

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.components import Component
from shamrun.engine.circuits.mediation.request import MediationItem
from shamrun.engine.circuits.mediation.run import mediate, smallest_set
from shamrun.engine.circuits.mediation.summary import summarize_mediation
from shamrun.engine.circuits.runtime.hooked_model import BASE_WEIGHTS, ModelWeights
from support import models
from support.hooked_models import WORDS, adapted, hooked, network, runner

CASES = [
    MediationItem(name=i.id, unit=i.cluster, prompt=i.prompt, answers=(" Tom",)) for i in models.BINDING[:24]
]
TOM = WORDS.encode("Tom")[1]


def as_weights(name, made):
    return ModelWeights(name, {key: weight.detach().to for key, weight in made.named_parameters()})


@torch.no_grad()
def chance(made, text, start):
    tokens = torch.tensor([WORDS.encode(text)])
    scores = made(tokens).logits[0].log_softmax(-1)
    return [scores[k - 1, tokens[0, k]].item() for k in range(len(WORDS.encode(start)), tokens.shape[1])]


def planted(made, layer, head):
    """Only this head's rows of the output projection are trained, to say Tom."""
    trained = copy.deepcopy(made).requires_grad_(False)
    weight = trained.model.layers[layer].self_attn.o_proj.weight.requires_grad_()
    optimizer, tokens = (
        torch.optim.Adam([weight], 0.05),
        torch.tensor(WORDS([c.prompt for c in CASES])["input_ids"]),
    )
    for _ in range(40):
        optimizer.zero_grad()
        (-trained(tokens).logits[:, -1].log_softmax(-1)[:, TOM].mean()).backward()
        weight.grad[:, torch.arange(48) // 12 != head] = 0
        optimizer.step()
    return trained


def test_a_change_planted_in_one_head_is_found_and_an_idle_placebo_carries_none():
    hooked_model = hooked(made := network("llama"))
    result = mediate(
        runner(hooked_model), CASES, False, BASE_WEIGHTS, as_weights("main", planted(made, 0, 2)), None
    )
    (found,) = summarize_mediation(result, result)
    assert result.trained == ["L0H2"] and found.sets["own"].members == ["L0H2"]
    assert found.sets["own"].items == 12 and found.sets["own"].into_base.share.value == pytest.approx(
        1, abs=1e-3
    )
    for way in (found.into_base, found.into_donor):
        assert way["L0H2"].share == pytest.approx((1, 1, 1), abs=1e-3)
        assert all(abs(way[f"L0H{head}"].share.value) < 1e-4 for head in (0, 1, 3))
    assert any(
        abs(found.into_donor[f"L1H{head}"].share.value) > 1e-3 for head in range(4)
    )  # carries, unchanged

    placebo = mediate(runner(hooked_model), CASES, False, BASE_WEIGHTS, BASE_WEIGHTS, result)
    (idle,) = summarize_mediation(placebo, result)
    assert idle.gap == found.gap and list(idle.sets) == ["main's"] and placebo.trained == []
    assert idle.sets["main's"].into_base.share.value == 0 == idle.everything.share.value


@pytest.mark.parametrize("change", ["lora", "every weight"])
@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "qwen2"])
def test_moving_everything_reproduces_the_donor_and_fast_equals_plain(architecture, change, tmp_path):
    hooked_model = hooked(made := network(architecture))
    if change == "lora":
        donor, weights = adapted(made, tmp_path)
    else:
        donor = copy.deepcopy(made).requires_grad_(False)
        for weight in donor.parameters():
            weight += 0.1 * torch.randn_like(weight)
        weights = as_weights("donor", donor)
    cases = [c.model_copy(update={"answers": (" Tom", " the key", " Tom has")}) for c in CASES[:12]]
    result, plain = (
        mediate(runner(hooked_model, fast), cases, False, BASE_WEIGHTS, weights, None)
        for fast in (True, False)
    )
    found = result.measures[0]
    expected = [sum(np.exp(sum(chance(donor, c.prompt + a, c.prompt))) for a in c.answers[:2]) for c in cases]
    assert found.donor == pytest.approx(expected, rel=1e-3)
    assert found.base + found.everything == pytest.approx(expected, rel=1e-3)
    for way in ("into_base", "into_donor"):
        assert np.allclose(
            getattr(found, way), getattr(plain.measures[0], way), atol=1e-3 * found.donor.max()
        )
    ends = [
        name in result.trained and found.into_base[result.components.index(name)].any()
        for name in ("embed", "norm", "unembed")
    ]
    assert ends == [change != "lora"] * 3


def test_a_trained_key_belongs_to_every_head_of_its_group():
    hooked_model = hooked(made := network("qwen2"))
    donor = copy.deepcopy(made).requires_grad_(False)
    donor.model.layers[1].self_attn.k_proj.weight[13] += 1
    donor.model.layers[0].self_attn.q_proj.bias[13] += 1
    result = mediate(runner(hooked_model), CASES[:12], False, BASE_WEIGHTS, as_weights("donor", donor), None)
    assert result.trained == ["L0H1", "L1H2", "L1H3"]


def test_with_no_gap_there_are_no_shares_and_no_set():
    hooked_model = hooked(made := network("llama"))
    donor = copy.deepcopy(made).requires_grad_(False)
    donor.model.layers[0].mlp.up_proj.weight += 1e-5 * torch.randn(96, 48)
    result = mediate(runner(hooked_model), CASES, False, BASE_WEIGHTS, as_weights("donor", donor), None)
    (found,) = summarize_mediation(result, result)
    assert not found.is_distinct and not found.sets
    assert all(effect.share is None for effect in found.into_base.values())


def test_reasoning_and_the_answer_after_it_are_scored_apart():
    hooked_model = hooked(made := network("llama"))
    donor = planted(made, 1, 0)
    cases = [
        c.model_copy(update={"reasoning": " the key is " + "the " * k}) for k, c in enumerate(CASES[:12])
    ]
    result = mediate(runner(hooked_model), cases, False, BASE_WEIGHTS, as_weights("donor", donor), None)
    answer, reasoning = result.measures
    assert "answer, given its reasoning" in answer.name and "per token" in reasoning.name
    scores = [chance(donor, c.prompt + c.reasoning + "Tom", c.prompt) for c in cases]
    assert answer.donor == pytest.approx([np.exp(row[-1]) for row in scores], rel=1e-3)
    assert reasoning.donor == pytest.approx([np.mean(row[:-1]) for row in scores], abs=1e-3)


def test_the_search_drops_what_a_set_can_do_without():
    parts = [Component("head", layer, 0) for layer in range(60)]
    worth = {parts[3]: 0.3, parts[17]: 0.3, parts[41]: 0.25, parts[50]: 0.15}

    def shares(edits):
        return np.array([sum(worth.get(part, 0) for part in edit) for edit in edits])

    assert smallest_set(parts, shares) == {parts[3], parts[17], parts[41]}
    assert smallest_set(parts[:20], shares) is None
