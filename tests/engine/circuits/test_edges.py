"""Path patching against hooks on the bare model, and discovery on a known circuit."""

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.discovery.request import DiscoveryRequest
from shamrun.engine.circuits.discovery.run import run as discover
from shamrun.engine.circuits.discovery.to_hypothesis import as_hypothesis
from shamrun.engine.circuits.models import PretrainedModel
from shamrun.engine.circuits.scrubbing.hypothesis import parse_hypothesis
from shamrun.engine.circuits.scrubbing.request import scrub_request
from shamrun.engine.circuits.scrubbing.run import scrub
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Progress
from support import circuit
from support.hooked_models import RAGGED, WORDS, hooked, network, patched, runner

MODEL = PretrainedModel(name="", revision="")


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "qwen2", "qwen3"])
def test_patching_every_edge_out_of_a_component_is_patching_the_component(architecture):
    hooked_model = hooked(network(architecture))
    into = (*(f"L1H{head}.{port}" for head in range(4) for port in "qkv"), "L0MLP", "L1MLP", "logits")
    for method in ("denoise", "noise", "zero"):
        paths, alone = (
            patched(runner(hooked_model), into=into, method=method),
            patched(runner(hooked_model), method=method),
        )
        assert paths.sites[:2] == ["embed", "L0H0"] and len(paths.sites) == 11
        assert np.allclose(paths.effects[1:], alone.effects[:10], atol=2e-4)


@pytest.mark.parametrize("port", ["q", "k", "v"])
@torch.no_grad()
def test_an_edge_reaches_one_head_of_a_group_and_one_input_of_it(port):
    made, pair = network("qwen2"), RAGGED[0]
    first, second = made.model.layers
    clean, corrupted = (torch.tensor([WORDS.encode(text)]) for text in (pair.clean, pair.corrupted))

    def run(tokens, watched, *hooks):
        kept = []
        handles = [watched.register_forward_hook(lambda _, given, out: kept.append((given[0], out))), *hooks]
        logits = made(tokens).logits[0, -1]
        for handle in handles:
            handle.remove()
        return (logits[WORDS.encode("Tom")[1]] - logits[WORDS.encode("Mary")[1]]).item(), *kept[0]

    before, _, own = run(clean, first.mlp)
    stream = run(clean, second.input_layernorm)[1] - own + run(corrupted, first.mlp)[2]
    projection = getattr(second.self_attn, f"{port}_proj")
    changed = projection(second.input_layernorm(stream))
    z = run(clean, second.self_attn.o_proj, projection.register_forward_hook(lambda *_: changed))[1]
    only = second.self_attn.o_proj.register_forward_pre_hook(
        lambda _, given: torch.where(torch.arange(48) // 12 == 3, z, given[0])
    )
    result = patched(runner(hooked(network("qwen2"))), RAGGED[:2], into=(f"L1H3.{port}",), method="noise")
    expected = before - run(clean, first.mlp, only)[0]
    assert abs(expected) > 1e-3 and result.effects[result.sites.index("L0MLP"), 0] == pytest.approx(
        expected, abs=1e-4
    )


def test_an_input_that_the_model_lacks_is_refused():
    with pytest.raises(UserError, match=r"no L5H0\.q in this model"):
        patched(runner(hooked(network("llama"))), into=("L5H0.q",))


@pytest.mark.parametrize("seconds", [600, 0])
def test_discovery_finds_the_known_circuit_and_scrub_takes_it(seconds):
    hooked_model = hooked(circuit.network())
    half = circuit.PROMPTS.model_copy(update={"pairs": circuit.PROMPTS.pairs[:32]})
    request = DiscoveryRequest(model=MODEL, prompts=half, threshold=0.01, seconds=seconds)
    found = discover(request, runner(hooked_model))
    assert {(edge.sender, edge.receiver) for edge in found.edges} == {
        *(("embed", "L0H0.v"), ("L0H0", "L1H0.v"), ("L1H0", "logits")),
        *(("embed", "L0H1.v"), ("L0H1", "logits")),
    }
    assert found.faithfulness == pytest.approx(1, abs=1e-3)
    assert all((edge.effect is None) == (seconds == 0) for edge in found.edges)
    hypothesis = parse_hypothesis(as_hypothesis(request, found).to_yaml(), "h")
    result = scrub(hooked_model, scrub_request(MODEL, circuit.PROMPTS, hypothesis), Progress())
    assert result.kl.max() < 1e-3 and result.prompts == [pair.clean for pair in circuit.PROMPTS.pairs[48:]]
