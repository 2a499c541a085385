"""Path patching against hooks on the bare model, and discovery on a known circuit."""

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.discovery.request import DiscoveryRequest
from shamrun.engine.circuits.discovery.run import run as discover
from shamrun.engine.circuits.discovery.to_hypothesis import circuit_to_hypothesis
from shamrun.engine.circuits.models import PretrainedModel
from shamrun.engine.circuits.scrubbing.loading import parse_hypothesis
from shamrun.engine.circuits.scrubbing.request import ScrubRequest
from shamrun.engine.circuits.scrubbing.run import scrub
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Progress
from support import circuit
from support.hooked_models import TOKENIZER, UNEVEN_PAIRS, make_runner, run_patching, tiny_network, with_hooks

MODEL = PretrainedModel(name="", revision="")


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "qwen2", "qwen3"])
def test_patching_every_edge_out_of_a_component_is_patching_the_component(architecture):
    hooked_model = with_hooks(tiny_network(architecture))
    into = (*(f"L1H{head}.{port}" for head in range(4) for port in "qkv"), "L0MLP", "L1MLP", "logits")
    for method in ("denoise", "noise", "zero"):
        paths, alone = (
            run_patching(make_runner(hooked_model), into=into, method=method),
            run_patching(make_runner(hooked_model), method=method),
        )
        assert paths.sites[:2] == ["embed", "L0H0"] and len(paths.sites) == 11
        assert np.allclose(paths.effects[1:], alone.effects[:10], atol=2e-4)


@pytest.mark.parametrize("port", ["q", "k", "v"])
@torch.no_grad()
def test_an_edge_reaches_one_head_of_a_group_and_one_input_of_it(port):
    network, pair = tiny_network("qwen2"), UNEVEN_PAIRS[0]
    first, second = network.model.layers
    clean, corrupted = (torch.tensor([TOKENIZER.encode(text)]) for text in (pair.clean, pair.corrupted))

    def run(tokens, watched, *hooks):
        recorded = []
        handles = [
            watched.register_forward_hook(lambda _, inputs, out: recorded.append((inputs[0], out))),
            *hooks,
        ]
        logits = network(tokens).logits[0, -1]
        for handle in handles:
            handle.remove()
        return (logits[TOKENIZER.encode("Tom")[1]] - logits[TOKENIZER.encode("Mary")[1]]).item(), *recorded[0]

    before, _, clean_mlp_out = run(clean, first.mlp)
    stream = run(clean, second.input_layernorm)[1] - clean_mlp_out + run(corrupted, first.mlp)[2]
    projection = getattr(second.self_attn, f"{port}_proj")
    changed = projection(second.input_layernorm(stream))
    z = run(clean, second.self_attn.o_proj, projection.register_forward_hook(lambda *_: changed))[1]
    patch_one_head = second.self_attn.o_proj.register_forward_pre_hook(
        lambda _, inputs: torch.where(torch.arange(48) // 12 == 3, z, inputs[0])
    )
    result = run_patching(
        make_runner(with_hooks(tiny_network("qwen2"))),
        UNEVEN_PAIRS[:2],
        into=(f"L1H3.{port}",),
        method="noise",
    )
    expected = before - run(clean, first.mlp, patch_one_head)[0]
    assert abs(expected) > 1e-3 and result.effects[result.sites.index("L0MLP"), 0] == pytest.approx(
        expected, abs=1e-4
    )


def test_a_receiver_that_the_model_does_not_have_is_refused():
    with pytest.raises(UserError, match=r"L5H0\.q"):
        run_patching(make_runner(with_hooks(tiny_network("llama"))), into=("L5H0.q",))


@pytest.mark.parametrize("seconds", [600, 0])
def test_discovery_finds_the_known_circuit_and_its_hypothesis_can_be_scrubbed(seconds):
    hooked_model = with_hooks(circuit.network())
    half = circuit.PROMPTS.model_copy(update={"pairs": circuit.PROMPTS.pairs[:32]})
    request = DiscoveryRequest(model=MODEL, prompts=half, threshold=0.01, seconds=seconds)
    discovered = discover(request, make_runner(hooked_model))
    assert {(edge.sender, edge.receiver) for edge in discovered.edges} == {
        *(("embed", "L0H0.v"), ("L0H0", "L1H0.v"), ("L1H0", "logits")),
        *(("embed", "L0H1.v"), ("L0H1", "logits")),
    }
    assert discovered.faithfulness == pytest.approx(1, abs=1e-3)
    assert all((edge.effect is None) == (seconds == 0) for edge in discovered.edges)
    hypothesis = parse_hypothesis(circuit_to_hypothesis(request, discovered).to_yaml(), "h")
    result = scrub(
        hooked_model, ScrubRequest(model=MODEL, prompts=circuit.PROMPTS, hypothesis=hypothesis), Progress()
    )
    assert result.kl.max() < 1e-3 and result.prompts == [pair.clean for pair in circuit.PROMPTS.pairs[48:]]
