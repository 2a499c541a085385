"""Generation with transformers, compared with the library's own ``generate``."""

import pytest
import torch

from shamrun.engine.model import adapters
from shamrun.engine.model.backends.transformers_generation import SamplingSettings, generate_completions
from shamrun.engine.model.device import NotFiniteError
from shamrun.engine.protocol.training_settings import LoraSettings, TrainingSettings
from support.models import ARCHITECTURES, random_model

PROMPTS = [[1, 70, 71, 72], [1, 70], [1, 70, 71, 72], [1, 80, 81, 82, 83, 84, 85], [1, 99, 58], [1, 120]]
SEEDS = [[k] for k in range(len(PROMPTS))]
GREEDY = SamplingSettings(max_tokens=12, temperature=0, top_p=1, top_k=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_output_equals_that_of_transformers(architecture):
    model, plain = random_model(architecture), random_model(architecture, prefix_trees=False).network
    options = {"do_sample": False, "max_new_tokens": 12, "eos_token_id": sorted(model.encoder.stop_tokens)}
    expected = [plain.generate(torch.tensor([p]), **options)[0, len(p) :].tolist() for p in PROMPTS]
    assert len({len(tokens) for tokens in expected}) > 1
    assert generate_completions(model, PROMPTS, GREEDY, SEEDS) == expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_prefill_in_chunks_gives_the_same_answers(architecture, monkeypatch):
    model, sizes = random_model(architecture), []
    unchunked = generate_completions(model, PROMPTS, GREEDY, SEEDS)
    for name in ("MAX_PREFILL_TOKENS", "MAX_PADDED_PREFILL_TOKENS"):
        monkeypatch.setattr(f"shamrun.engine.model.backends.transformers_generation.{name}", 8)
    model.network.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: sizes.append(ids[0].numel())
    )
    assert generate_completions(model, PROMPTS, GREEDY, SEEDS) == unchunked and max(sizes) <= 8


def test_the_models_own_generation_config_is_ignored():
    model = random_model("llama")
    before = generate_completions(model, PROMPTS, GREEDY, SEEDS)
    model.network.generation_config.update(repetition_penalty=9.0, suppress_tokens=before[0], do_sample=True)
    assert generate_completions(model, PROMPTS, GREEDY, SEEDS) == before


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    model, sampling = random_model("llama"), SamplingSettings(12, temperature=1.0, top_p=1, top_k=0)
    together = generate_completions(model, PROMPTS, sampling, SEEDS)
    assert together == [
        generate_completions(model, [p], sampling, [s])[0] for p, s in zip(PROMPTS, SEEDS, strict=True)
    ]
    assert together[0] != together[2]


@pytest.mark.parametrize(
    ("temperature", "top_p", "top_k"), [(1.0, 1, 0), (0.6, 1, 0), (1.0, 1, 3), (1.0, 0.5, 0)]
)
def test_tokens_are_drawn_at_the_right_rates(temperature, top_p, top_k):
    model, count = random_model("llama"), 4000
    sampling = SamplingSettings(1, temperature, top_p, top_k)
    drawn = torch.tensor(
        generate_completions(model, PROMPTS[:2] * count, sampling, [[k] for k in range(2 * count)])
    )
    for k, prompt in enumerate(PROMPTS[:2]):
        logits = model.network(torch.tensor([prompt])).logits[0, -1].detach()
        rates, order = (logits / temperature).softmax(0).sort(descending=True)
        rates[top_k or len(rates) :] = 0
        if top_p < 1:
            rates[rates.cumsum(0) - rates >= top_p] = 0
        seen = torch.bincount(drawn[k::2, 0], minlength=len(rates))[order] / count
        assert (seen.cumsum(0) - rates.cumsum(0) / rates.sum()).abs().max() < 0.03
        assert seen[rates == 0].sum() == 0


def test_a_broken_model_is_an_error_and_not_a_score():
    model = random_model("llama")
    model.network.model.norm.weight.data[0] = float("nan")
    with pytest.raises(NotFiniteError):
        generate_completions(model, PROMPTS, GREEDY, SEEDS)


@pytest.mark.parametrize("tokens", [1, 80])
def test_swapped_adapters_answer_as_under_peft_alone(tokens):
    """80 tokens make the KV cache grow. With one token, the frozen blocks' output is cached."""
    lora, model = LoraSettings(rank=2, from_layer=1), random_model("llama", stop_tokens=[2, 3])
    fused = model.make_trainable(
        TrainingSettings(task={"builtin": "binding"}, steps=1, learning_rate=1, lora=lora), 0
    )
    plain, seen = adapters.attach_lora(random_model("llama", prefix_trees=False).network, lora, 0), set()
    for _ in range(3):
        weights = {name: torch.randn_like(value) / 3 for name, value in adapters.weights_of(plain).items()}
        for adapted in (fused, plain):
            adapters.set_weights(adapted, weights)
        options = {"do_sample": False, "max_new_tokens": tokens, "eos_token_id": [2, 3]}
        expected = [plain.generate(torch.tensor([p]), **options)[0, len(p) :].tolist() for p in PROMPTS]
        assert (
            generate_completions(
                model, PROMPTS, SamplingSettings(tokens, temperature=0, top_p=1, top_k=0), SEEDS
            )
            == expected
        )
        seen.add(str(expected))
    assert len(seen) == 3 and max(map(len, expected)) == tokens
