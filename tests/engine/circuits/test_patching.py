"""Patching: the fast path equals the plain one, and the plain one equals hooks on the bare model."""

import re

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.patching.summary import summarize_patching
from shamrun.engine.circuits.runtime import hooked_model as hooked_model_module
from shamrun.engine.circuits.runtime.hooked_model import BASE_WEIGHTS, ModelWeights
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Preempted, Progress
from shamrun.engine.tasks.items import Message
from shamrun.engine.tasks.pairs import PromptPair
from support.hooked_models import (
    TOKENIZER,
    UNEVEN_PAIRS,
    make_runner,
    run_patching,
    tiny_network,
    with_hooks,
    with_random_lora,
)

FAMILIES = ["gpt2", "gpt_neox", "llama", "qwen2", "qwen3", "gemma2"]


def effect(result, site):
    return result.effects[result.sites.index(site)]


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("architecture", FAMILIES)
def test_fast_equals_plain(architecture, lora, tmp_path):
    network = tiny_network(architecture)
    hooked_model = with_hooks(network)
    if lora:
        hooked_model.swap_weights(with_random_lora(network, tmp_path)[1])
    for method in ("denoise", "noise", "zero", "mean", "resample"):
        plain = run_patching(make_runner(hooked_model, fast=False), method=method)
        assert abs(plain.effects).max() > 0.1
        for budget in (None, 100_000):
            runner = make_runner(hooked_model, budget=budget)
            fast = run_patching(runner, method=method)
            assert runner.uses_fast_path
            assert np.allclose(fast.effects, plain.effects, atol=1e-4)
            assert np.allclose(fast.clean - fast.corrupted, plain.clean - plain.corrupted, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "heads", "mlp"),
    [
        ("gpt2", "h.0.attn.c_proj", "h.1.mlp"),
        ("gpt_neox", "layers.0.attention.dense", "layers.1.mlp"),
        ("qwen2", "layers.0.self_attn.o_proj", "layers.1.mlp"),
    ],
)
@torch.no_grad()
def test_a_swapped_in_checkpoint_patches_as_peft_does_under_bare_hooks(architecture, heads, mlp, tmp_path):
    network = tiny_network(architecture)
    hooked_model = with_hooks(network)
    peft, weights = with_random_lora(network, tmp_path)
    before = run_patching(make_runner(hooked_model)).effects
    hooked_model.swap_weights(weights)
    body = peft.get_base_model().base_model

    def logit_difference(pair, prompt, donor=None, site=None):
        total = 0.0
        for ending, sign in ((pair.answer, 1), (pair.distractor, -1)):
            tokens = torch.tensor([TOKENIZER.encode(prompt + ending)])
            start = len(TOKENIZER.encode(prompt))
            recorded = []
            handle = None
            if site == "L0H2":
                module = body.get_submodule(heads)
                with module.register_forward_pre_hook(
                    lambda _, inputs, recorded=recorded: recorded.append(inputs[0])
                ):
                    peft(torch.tensor([TOKENIZER.encode(donor + ending)]))
                in_head = (torch.arange(48) // 12) == 2
                handle = module.register_forward_pre_hook(
                    lambda _, inputs, recorded=recorded, mask=in_head: torch.where(
                        mask, recorded[0], inputs[0]
                    )
                )
            elif site:
                module = body.get_submodule(mlp)
                with module.register_forward_hook(lambda *call, recorded=recorded: recorded.append(call[2])):
                    peft(torch.tensor([TOKENIZER.encode(donor + ending)]))
                handle = module.register_forward_hook(lambda *_, recorded=recorded: recorded[0])
            scores = peft(tokens).logits[0].log_softmax(-1)
            if handle:
                handle.remove()
            total += sign * sum(scores[k - 1, tokens[0, k]].item() for k in range(start, tokens.shape[1]))
        return total

    denoised, noised = (
        run_patching(make_runner(hooked_model)),
        run_patching(make_runner(hooked_model), method="noise"),
    )
    assert denoised.clean == pytest.approx(
        [logit_difference(pair, pair.clean) for pair in UNEVEN_PAIRS], abs=1e-4
    )
    for site in ("L0H2", "L1MLP"):
        restored = [
            logit_difference(p, p.corrupted, p.clean, site) - logit_difference(p, p.corrupted)
            for p in UNEVEN_PAIRS
        ]
        lost = [
            logit_difference(p, p.clean) - logit_difference(p, p.clean, p.corrupted, site)
            for p in UNEVEN_PAIRS
        ]
        assert effect(denoised, site) == pytest.approx(restored, abs=1e-4)
        assert effect(noised, site) == pytest.approx(lost, abs=1e-4)
    hooked_model.swap_weights(BASE_WEIGHTS)
    assert np.array_equal(run_patching(make_runner(hooked_model)).effects, before)


@pytest.mark.parametrize("architecture", ["mistral", "lfm2"])
def test_a_model_that_the_fast_path_would_get_wrong_takes_the_plain_one(architecture):
    hooked_model = with_hooks(tiny_network(architecture))
    runner = make_runner(hooked_model)
    result = run_patching(runner)
    assert runner.uses_fast_path is False
    assert np.allclose(result.effects, run_patching(make_runner(hooked_model, fast=False)).effects)


def test_zero_mean_and_resample_ablation_match_their_definitions():
    network = tiny_network("llama")
    hooked_model = with_hooks(network)
    same_length = UNEVEN_PAIRS[3:]
    with torch.no_grad():
        network.model.layers[1].mlp.down_proj.weight.zero_()
    zeroed = run_patching(make_runner(hooked_model), method="zero")
    assert zeroed.clean - effect(zeroed, "L1MLP") == pytest.approx(
        run_patching(make_runner(with_hooks(network))).clean, abs=1e-4
    )
    # All four prompts start alike, so there the mean and any other prompt are the prompt's own.
    for method in ("mean", "resample"):
        result = run_patching(make_runner(hooked_model), same_length, method=method)
        assert result.columns == ["<s>", "The", "opposite", "of", "hot*", "is"]
        assert abs(effect(result, "L1@3")).max() < 1e-4 < abs(effect(result, "L1@4")).max()
    (note,) = run_patching(make_runner(hooked_model), method="resample").notes
    assert re.match(r"1 pair\b", note)


def test_the_stream_is_aligned_at_the_difference_and_at_the_end():
    pairs = [
        PromptPair(
            clean=f"Today Tom {rest}", corrupted=f"Today Mary {rest}", answer=" key", distractor=" cup"
        )
        for rest in ("has the", "has the hat . Tom has the")
    ]
    result = run_patching(make_runner(with_hooks(tiny_network("gpt2"))), tuple(pairs))
    assert result.columns == ["Tom", "…", "has", "the"]
    assert effect(result, "L0@0") == pytest.approx(result.clean - result.corrupted, abs=1e-4)
    assert [*effect(result, "L0@3"), effect(result, "L1@1")[0]] == pytest.approx([0] * 3, abs=1e-5)
    assert result.patterns.sum(axis=-1) == pytest.approx(np.ones((2, 4, 2)))


def test_a_set_is_patched_together_against_random_sets_like_it():
    hooked_model = with_hooks(tiny_network("llama"))
    everything = tuple(map(str, hooked_model.components()))
    same_end = UNEVEN_PAIRS[:4]
    together = run_patching(make_runner(hooked_model), same_end, members=everything)
    assert together.effects[0, :2] == pytest.approx((together.clean - together.corrupted)[:2], abs=1e-4)
    assert summarize_patching(together).random_baseline.p_value == 1
    alone, single_head = (
        run_patching(make_runner(hooked_model)),
        run_patching(make_runner(hooked_model), members=("L1H0",)),
    )
    assert single_head.effects[0] == pytest.approx(effect(alone, "L1H0"), abs=1e-5)
    heads = alone.effects[["H" in site for site in alone.sites]]
    assert all(np.isclose(heads, row, atol=1e-5).all(axis=1).any() for row in single_head.effects[1:])
    with pytest.raises(UserError, match=r"L2H0 .* 2 layers .* 4 heads"):
        run_patching(make_runner(hooked_model), members=("L2H0",))


def test_the_preview_is_the_first_order_effect():
    with torch.no_grad():
        network = tiny_network("llama")
        network.model.embed_tokens.weight[TOKENIZER.encode("big")[1]] = network.model.embed_tokens.weight[
            TOKENIZER.encode("hot")[1]
        ] + 0.002 * torch.randn(48)
    for method in ("denoise", "noise"):
        previews = []
        exact = run_patching(make_runner(with_hooks(network)), UNEVEN_PAIRS[3:4] * 2, previews, method=method)
        heads = exact.effects[["H" in site for site in exact.sites]].mean(axis=1)
        assert previews[0].heads.ravel() == pytest.approx(heads, abs=0.05 * abs(heads).max())


def test_chat_prompts_take_the_template_and_no_second_start_token(monkeypatch):
    def turn(text):
        return (Message(role="user", content=text),)

    hooked_model = with_hooks(tiny_network("llama"))
    pairs = tuple(
        PromptPair(clean=f"Tom has the {a}", corrupted="Tom has the hat", answer=" Tom", distractor=" Mary")
        for a in ("key", "cup")
    )
    monkeypatch.setattr(TOKENIZER, "chat_template", None)
    with pytest.raises(UserError, match="chat template"):
        run_patching(make_runner(hooked_model), pairs, chat=True)
    monkeypatch.setattr(
        TOKENIZER, "chat_template", "<s> {% for m in messages %}{{ m.content }} . {% endfor %}The"
    )
    result = run_patching(make_runner(hooked_model), pairs, chat=True)
    assert result.tokens == ["<s>", "Tom", "has", "the", "key", ".", "The"]
    as_messages = tuple(
        p.model_copy(update={"clean": turn(p.clean), "corrupted": turn(p.corrupted)}) for p in pairs
    )
    assert np.array_equal(run_patching(make_runner(hooked_model), as_messages).effects, result.effects)


def test_a_pair_that_cannot_be_used_is_named_with_its_tokens():
    hooked_model = with_hooks(tiny_network("llama"))

    def error_message(**changes):
        with pytest.raises(UserError) as error:
            run_patching(
                make_runner(hooked_model),
                (UNEVEN_PAIRS[0], UNEVEN_PAIRS[3].model_copy(update={"line": 7, **changes})),
            )
        return str(error.value)

    message = error_message(corrupted="The opposite of the key is")
    assert re.search(r"pairs, line 7: .*\b6\b.*\b7\b", message)
    assert "<s>|The|opposite|of|hot|is" in message and "of|the|key|is" in message
    assert re.search("'cold'.*space", error_message(answer="cold"))
    assert "same tokens" in error_message(answer=" xylophone", distractor=" zither")
    assert "context of 128" in error_message(clean="the " * 200 + "is")
    spaced = [
        p.model_copy(
            update={
                "clean": f"{p.clean} ",
                "corrupted": f"{p.corrupted} ",
                "answer": p.answer[1:],
                "distractor": p.distractor[1:],
            }
        )
        for p in UNEVEN_PAIRS
    ]
    assert np.array_equal(
        run_patching(make_runner(hooked_model), tuple(spaced)).effects,
        run_patching(make_runner(hooked_model)).effects,
    )


def test_loading_refuses_a_bridge_that_changes_the_model_or_has_dead_hooks(monkeypatch):
    real = hooked_model_module.build_bridge_from_module

    def with_scaled_mlp(*arguments, **options):
        bridge = real(*arguments, **options)
        bridge.blocks[0].mlp.register_forward_hook(lambda *call: call[2] * 1.05)
        return bridge

    def with_ignored_hook(*arguments, **options):
        bridge = real(*arguments, **options)
        point = bridge.hook_dict["blocks.1.attn.hook_z"]
        add = point.add_hook
        point.add_hook = lambda hook: add(lambda value, hook, call=hook: (call(value, hook), None)[1])
        return bridge

    for builder, message in ((with_scaled_mlp, "logits differ"), (with_ignored_hook, "hooks")):
        monkeypatch.setattr(hooked_model_module, "build_bridge_from_module", builder)
        with pytest.raises(UserError, match=message):
            with_hooks(tiny_network("llama"))


def test_a_swap_that_does_not_reach_the_bridge_is_refused():
    hooked_model = with_hooks(tiny_network("gpt_neox"))
    for block in hooked_model.bridge.blocks:
        block.attn.q.original_component.weight.data = block.attn.q.original_component.weight.data.clone()
        block.attn.split_qkv_matrix = None
    with pytest.raises(UserError, match="logits differ"):
        hooked_model.swap_weights(
            ModelWeights("doubled", {"gpt_neox.layers.0.attention.query_key_value.weight": lambda w: 2 * w})
        )


def test_an_interrupted_sweep_continues_from_its_finished_pieces(tmp_path):
    class PreemptedAfterOneCheck(Progress):
        checks = 0

        def is_preempted(self):
            self.checks += 1
            return self.checks > 1

    hooked_model = with_hooks(tiny_network("llama"))
    tries = 0
    while True:
        tries += 1
        try:
            runner = make_runner(hooked_model, scratch=tmp_path, progress=PreemptedAfterOneCheck())
            runner._pack_tokens = 8
            result = run_patching(runner)
            break
        except Preempted:
            assert tries < 20
    assert tries > 2 and np.allclose(
        result.effects, run_patching(make_runner(hooked_model)).effects, atol=1e-5
    )
