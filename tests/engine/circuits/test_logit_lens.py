"""The logit lens, against the hidden states of plain transformers."""

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.logit_lens.request import LogitLensRequest
from shamrun.engine.circuits.logit_lens.run import run
from shamrun.engine.circuits.logit_lens.summary import summarize
from shamrun.engine.circuits.models import PretrainedModel
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.core.errors import UserError
from shamrun.engine.tasks.pairs import PromptPair
from support.hooked_models import TOKENIZER, UNEVEN_PAIRS, make_runner, tiny_network, with_hooks


def request_for(pairs):
    return LogitLensRequest(
        model=PretrainedModel(name="", revision=""), prompts=PromptPairs(name="pairs", pairs=pairs)
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2"])
def test_each_layer_is_read_as_plain_transformers_would(architecture):
    network = tiny_network(architecture)
    result = run(request_for(UNEVEN_PAIRS), make_runner(with_hooks(network)))
    norm = network.transformer.ln_f if architecture == "gpt2" else network.model.norm
    cap = getattr(network.config, "final_logit_softcapping", None)
    # The third pair's answers share their first token, so their second tokens are compared.
    for number, text, answers in (
        (0, UNEVEN_PAIRS[0].clean, "Tom Mary"),
        (2, f"{UNEVEN_PAIRS[2].clean} the", "key cup"),
    ):
        answer, distractor = TOKENIZER(answers, add_special_tokens=False)["input_ids"]
        with torch.no_grad():
            output = network(torch.tensor([TOKENIZER(text)["input_ids"]]), output_hidden_states=True)
            early = network.lm_head(norm(torch.stack(output.hidden_states[1:-1])[:, 0, -1]))
        logits = torch.cat([cap * torch.tanh(early / cap) if cap else early, output.logits[:, -1]])
        expected = logits[:, answer] - logits[:, distractor]
        np.testing.assert_allclose(result.logit_differences[:, number], expected, atol=1e-4)
        np.testing.assert_allclose(
            result.answer_probabilities[:, number], logits.softmax(1)[:, answer], atol=1e-5
        )


def test_it_is_marked_as_observational_and_has_a_row_for_each_layer():
    network, request = tiny_network("llama"), request_for(UNEVEN_PAIRS)
    result = run(request, make_runner(with_hooks(network)))
    summary = summarize(request, result)
    assert summary.document.instrument["rung"].startswith("rung 1")
    assert len(summary.rows) == network.config.num_hidden_layers
    means = [layer.logit_difference for layer in summary.document.layers]
    assert means == pytest.approx(result.logit_differences.mean(axis=1))


def test_a_model_whose_logits_are_scaled_afterwards_is_refused():
    model = with_hooks(tiny_network("llama"))
    plain = model.logits
    model.logits = lambda tokens: plain(tokens) / 8
    with pytest.raises(UserError, match="logit lens"):
        run(request_for(UNEVEN_PAIRS), make_runner(model))


def test_answers_that_no_token_tells_apart_are_refused():
    pair = PromptPair(
        clean="Mary has the hat", corrupted="John has the hat", answer=" the", distractor=" the key"
    )
    with pytest.raises(UserError, match="key"):
        run(request_for((pair, *UNEVEN_PAIRS)), make_runner(with_hooks(tiny_network("llama"))))
