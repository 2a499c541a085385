"""Causal scrubbing on a model whose circuit is known, and on random ones."""

import random
import re

import pytest
import torch

from shamrun.engine.circuits.models import PretrainedModel
from shamrun.engine.circuits.prompts import task_prompts
from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.scrubbing.batches import PromptBatcher
from shamrun.engine.circuits.scrubbing.dataset import FileDataset, GeneratedDataset, prompt_annotations
from shamrun.engine.circuits.scrubbing.loading import bundled_hypotheses, find_hypothesis, parse_hypothesis
from shamrun.engine.circuits.scrubbing.request import ScrubRequest, check_hypothesis_fits
from shamrun.engine.circuits.scrubbing.run import scrub
from shamrun.engine.circuits.scrubbing.selection import (
    find_node_of_component,
    set_node_features,
    toggle_component,
)
from shamrun.engine.circuits.scrubbing.sentences import scrub_sentences
from shamrun.engine.circuits.scrubbing.summary import summarize_scrub
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Progress
from shamrun.engine.tasks.annotated_prompts import PAIR_TASKS
from support import circuit
from support.circuit import PROMPTS, TRUE_HYPOTHESIS
from support.hooked_models import TOKENIZER, tiny_network, with_hooks


@pytest.fixture(scope="module")
def known_model():
    return with_hooks(circuit.network())


def run_scrub(hooked_model, hypothesis, prompts=PROMPTS):
    if isinstance(hypothesis, str):
        hypothesis = (
            parse_hypothesis(hypothesis, "h.yaml") if ":" in hypothesis else find_hypothesis(hypothesis, None)
        )
    request = ScrubRequest(
        model=PretrainedModel(name="", revision=""), prompts=prompts, hypothesis=hypothesis
    )
    return summarize_scrub(scrub(hooked_model, request, Progress()), hypothesis)


def without_features(text):
    return re.sub(r", features: \[\w*\]", "", text)


def with_node(node, edge="extra -> output", text=TRUE_HYPOTHESIS):
    return text.replace("edges:", f"  extra: {node}\nedges:\n  - {edge}")


def statuses(summary):
    return {(test.node, test.feature): test.status for test in summary.node_tests}


@pytest.mark.parametrize("measure", ["behaviour", "kl"])
def test_the_true_hypothesis_passes_though_two_unlisted_heads_cancel(known_model, measure):
    summary = run_scrub(known_model, f"measure: {measure}\n{TRUE_HYPOTHESIS}")
    figures = summary.figures
    assert (summary.result, summary.measure, summary.rung, summary.kept) == ("pass", measure, 3, ["embed"])
    assert [each.explained.value for each in figures.measures.values()] == pytest.approx([1, 1], abs=0.01)
    assert figures.kl.high < 1e-3 < 3 < figures.kl_empty
    assert figures.kl_floor < 1e-3 and figures.recovered_by_kept < 0.05 and figures.random_baseline.mean < 0.5
    assert list(statuses(summary).values()) == ["needed"] * 6
    for trial in summary.interchanges.values():
        assert trial.right == trial.trials == 64 and trial.right_changing == trial.changing > 30


@pytest.mark.parametrize("measure", ["behaviour", "kl"])
@pytest.mark.parametrize(
    ("hypothesis", "named"),
    [
        (with_node("{components: [L1H2], features: [third]}"), "the node extra"),
        (with_node("{components: [L1H2]}"), "the node extra"),
        (with_node("{components: [L1H2], keep: true}"), "the node extra"),
        (with_node("{components: [L0MLP], features: [second]}", "extra -> mover"), "the node extra"),
        (TRUE_HYPOTHESIS.replace("[second]", "[third]"), "the node other_reader"),
        (TRUE_HYPOTHESIS.replace("[second]", "[second, third]"), "the feature third of other_reader"),
    ],
)
def test_a_decoy_node_or_a_wrong_feature_does_not_pass_and_is_named(known_model, hypothesis, named, measure):
    summary = run_scrub(known_model, f"measure: {measure}\n{hypothesis}")
    assert summary.result == "fail" and named in summary.reason
    assert statuses(summary)["reader", "first"] == "needed"


def test_a_decoy_feature_does_not_raise_the_rung(known_model):
    ablation = without_features(TRUE_HYPOTHESIS)
    assert run_scrub(known_model, ablation).result == "pass"
    assert (
        run_scrub(known_model, with_node("{components: [L1H2], features: [third]}", text=ablation)).rung == 2
    )


def test_a_node_test_equals_the_scrub_of_the_smaller_hypothesis(known_model):
    smaller = {
        ("reader", "first"): TRUE_HYPOTHESIS.replace("[L0H0], features: [first]", "[L0H0], features: []"),
        ("other_reader", None): without_node("other_reader"),
    }
    losses = {
        (test.node, test.feature): test.loss for test in run_scrub(known_model, TRUE_HYPOTHESIS).node_tests
    }
    for test, text in smaller.items():
        assert run_scrub(known_model, text).explained.value == pytest.approx(1 - losses[test].value, abs=1e-3)


def test_what_the_task_does_not_measure_fails_only_on_kl():
    """Here a head also writes the third object into the logits of words that are never an answer."""
    network = circuit.network()
    with torch.no_grad():
        network.model.layers[0].self_attn.o_proj.weight[24:28, 16:20] = 15 * circuit.TOKENS * torch.eye(4)
        network.lm_head.weight[TOKENIZER.convert_tokens_to_ids(circuit.THIRD), 24:28] = torch.eye(4)
    hooked_model = with_hooks(network)
    summary = run_scrub(hooked_model, TRUE_HYPOTHESIS)
    assert summary.result == "pass" and summary.figures.measures["kl"].explained.high < 0.5
    assert run_scrub(hooked_model, f"measure: KL\n{TRUE_HYPOTHESIS}").result == "fail"


def test_leaving_out_a_head_that_works_against_the_answer_fails():
    network = circuit.network()
    with torch.no_grad():
        attention = network.model.layers[1].self_attn
        attention.v_proj.weight[8:12, circuit.WORD_2] = torch.eye(4)
        attention.o_proj.weight[circuit.OUT_2, 8:12] = -5 * circuit.TOKENS * torch.eye(4)
    hooked_model = with_hooks(network)
    summary = run_scrub(hooked_model, TRUE_HYPOTHESIS)
    assert summary.result == "fail" and summary.explained.low > 1.2
    complete = run_scrub(hooked_model, with_node("{components: [L1H1], at: end, features: [second]}"))
    assert complete.result == "pass" and complete.node_tests[-2].loss.high < 0


def test_the_share_is_measured_from_what_the_kept_parts_give(known_model):
    """The kept node gives half of the logit difference, and the other nodes explain none of the rest."""
    text = TRUE_HYPOTHESIS.replace("at: end, features: [second]", "keep: true").replace("[first]", "[third]")
    summary = run_scrub(known_model, f"threshold: 0.7\n{text}")
    assert summary.figures.measures["behaviour"].kept_alone == pytest.approx(0.5, abs=0.15)
    assert summary.result == "fail" and summary.explained.value == pytest.approx(0, abs=0.3)


def test_swapped_roles_fail_though_resample_ablation_passes_them(known_model):
    swapped = (
        TRUE_HYPOTHESIS.replace("[first]", "[x]").replace("[second]", "[first]").replace("[x]", "[second]")
    )
    summary = run_scrub(known_model, swapped)
    assert summary.result == "fail" and summary.explained.high < 0.3
    assert all(trial.right_changing == 0 for trial in summary.interchanges.values())
    ablated = run_scrub(known_model, without_features(swapped))
    assert ablated.result == "pass" and ablated.figures.kl.high < 1e-3 and ablated.figures.kl_floor is None


def without_node(node):
    return "".join(line for line in TRUE_HYPOTHESIS.splitlines(True) if not re.match(rf"\W*{node}\b", line))


@pytest.mark.parametrize("node", ["reader", "other_reader"])
def test_leaving_a_node_out_fails(known_model, node):
    for text in (without_node(node), without_features(without_node(node))):
        assert run_scrub(known_model, text).result == "fail"


def test_on_kl_the_floor_shows_too_few_features(known_model):
    summary = run_scrub(known_model, "measure: kl\n" + TRUE_HYPOTHESIS.replace("[second]", "[]"))
    assert summary.figures.recovered_at_floor < 0.7 and "too few features" in summary.reason


def test_a_node_counts_only_at_its_positions(known_model):
    def at(positions):
        text = TRUE_HYPOTHESIS.replace("[L0H0],", f"[L0H0], at: [{positions}],")
        return run_scrub(known_model, text).figures.kl.value

    assert at("one, two, two+1, end") < 1e-3 < at("one, two") < at("end-4")


def test_each_path_gets_a_prompt_of_its_own(known_model):
    """The two heads cancel only if their prompts share the third object."""

    def kl_with(features):
        up = with_node(f"{{components: [L0H2], features: {features}}}").replace("extra", "up")
        return run_scrub(
            known_model, with_node(f"{{components: [L0H3], features: {features}}}", text=up)
        ).figures.kl

    assert kl_with("[third]").high < 1e-3 < 1 < kl_with("[]").low


def test_what_is_kept_stays_on_its_parents_prompt(known_model):
    kept = TRUE_HYPOTHESIS.replace("[L0H0], features: [first]", "[L0H0], keep: true")
    summary = run_scrub(known_model, kept)
    assert summary.result == "pass" and summary.kept == ["embed", "reader"]
    assert (
        run_scrub(known_model, kept.replace("end, features: [first]", "end, features: []")).result == "fail"
    )
    assert run_scrub(known_model, TRUE_HYPOTHESIS.replace("[embed]", "none")).result == "fail"


def test_a_node_without_donors_makes_the_result_inconclusive(known_model):
    summary = run_scrub(known_model, TRUE_HYPOTHESIS.replace("[second]", "[first, second, third]"))
    assert summary.result == "inconclusive" and "other_reader" in summary.reason
    assert (summary.prompts, summary.left_out, summary.figures) == (0, 64, None)
    assert any("other_reader (100%)" in sentence for sentence in scrub_sentences(summary))


def test_a_prompt_without_a_donor_is_left_out_and_does_not_count_as_explained(known_model):
    """The feature says nothing. For 40% of the prompts, no other prompt has its value."""
    pairs = tuple(
        pair.model_copy(
            update={"features": {"tag": str(index if index % 5 < 2 else -1)}, "corrupted_features": {}}
        )
        for index, pair in enumerate(PROMPTS.pairs)
    )
    text = "keep: [embed]\nnodes: {all: {components: heads, features: [tag]}}\nedges: [all -> output]"
    summary = run_scrub(known_model, text, PROMPTS.model_copy(update={"pairs": pairs}))
    assert (summary.prompts, summary.left_out) == (38, 26)
    assert summary.result == "fail" and summary.figures.recovered.value == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "qwen3", "mistral"])
def test_all_gives_zero_and_none_recovers_nothing(architecture):
    hooked_model, prompts = with_hooks(tiny_network(architecture)), task_prompts("binding", 20)
    everything, nothing = (run_scrub(hooked_model, name, prompts) for name in ("all", "none"))
    assert everything.figures.kl.high < 1e-6 and everything.result == "pass"
    assert not everything.figures.random_baseline
    assert nothing.figures.recovered.value == pytest.approx(0, abs=1e-5)
    assert (nothing.result, nothing.kept) == ("fail", [])


def test_a_model_that_does_not_do_the_task_has_no_behaviour_to_explain():
    text = "nodes: {all: {components: heads}}\nedges: [all -> output]"
    summary = run_scrub(with_hooks(tiny_network("llama")), text, task_prompts("binding", 20))
    assert (summary.result, summary.explained) == ("inconclusive", None) and "measure: kl" in summary.reason


def test_a_model_whose_residual_stream_is_not_a_plain_sum_is_refused():
    with pytest.raises(UserError, match="residual stream"):
        run_scrub(with_hooks(tiny_network("gemma2")), "all")


@pytest.mark.parametrize("task", PAIR_TASKS)
def test_donors_agree_on_the_features_and_scored_prompts_are_not_those_of_patching(task):
    prompts = task_prompts(task, 20)
    dataset, rng = GeneratedDataset(prompts), random.Random(0)
    examples = dataset.examples_to_score(0, 20)
    assert len(examples) == 20 and not {example.prompt for example in examples} & {
        pair.clean for pair in prompts.pairs[:20]
    }
    for example in examples:
        agreed = prompt_annotations(prompts).features[:-3]
        donor = dataset.draw_donor(rng, example, agreed, lambda _: True)
        assert donor.prompt != example.prompt and donor.template == example.template
        assert all(donor.features[name] == example.features[name] for name in agreed)
        assert all(example.prompt.startswith(mark) for mark in example.named_positions.values())


def test_named_positions_are_the_right_tokens():
    dataset = GeneratedDataset(task_prompts("binding", 10))
    batcher = PromptBatcher(DecomposedBlock(with_hooks(tiny_network("llama"))), dataset, False)
    for example in dataset.examples_to_score(0, None):
        tokens = TOKENIZER.convert_ids_to_tokens(batcher.tokens(example))
        named_tokens = [
            tokens[batcher.token_index(example, position)]
            for position in ("object", "query", "query+1", "end")
        ]
        assert named_tokens == [example.features["object"]] * 2 + ["belongs", "to"]
        assert f"{example.answer} has the {example.features['object']}." in example.prompt


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  - mover -> output", "  - mover -> output\n  - mover -> reader", "cycle.*reader"),
        ("L1H0", "L2H0", "mover .* L2H0.* 2 layers .* 4 heads"),
        ("L1H0", "1.0", "line 4: nodes.mover.components: 1.0 "),
        (
            "[second]",
            "[colour]",
            "colour.* objects .* first, second and third",
        ),
        (
            "at: end, features: [first]",
            "at: middle",
            "middle.* objects .* all, end, one and two",
        ),
        ("at: end, features: [first]", "at: end+1", r"end\+1 .* 5 tokens"),
        ("- reader -> mover", "- reeder -> mover", "line 7: edges.0.: .*reeder"),
        ("- reader -> mover", "- reader mover", "edges.0.*movers -> output"),
        ("  - reader -> mover\n", "", "nodes.reader: .*reader -> output"),
        ("- reader -> mover", "- reader -> other_reader", "edges.0.: .* reader .*before other_reader"),
        ("[L0H1]", "[heads]", "nodes.other_reader: L0H0 .* reader"),
        ("[L0H1]", "[L0H0]", "nodes.other_reader: L0H0 .* reader"),
        ("keep: [embed]", "measure: loss", "measure: .*behaviour.* kl"),
        ("keep: [embed]", "threshold: 80", "threshold: .*0.8"),
        ("features: [second]", "feature: [second]", "feature: .*components, at, features, keep"),
    ],
)
def test_an_invalid_hypothesis_gets_a_clear_error(known_model, old, new, message):
    with pytest.raises(UserError, match=message):
        run_scrub(known_model, TRUE_HYPOTHESIS.replace(old, new))


def test_the_cost_is_counted_first_and_refused_past_the_limit():
    def chain(count, more):
        nodes = "".join(f"  n{k}: {{components: [L{k}H0]{more}}}\n" for k in range(count))
        edges = [f"n{a} -> n{b}" for b in range(count) for a in range(b)] + [f"n{count - 1} -> output"]
        return parse_hypothesis(f"nodes:\n{nodes}edges: [{', '.join(edges)}]\n", "h")

    assert (chain(6, ", features: []").count_node_runs(), chain(40, "").count_node_runs()) == (33, 41)
    with pytest.raises(UserError, match=r"549,755,813,889 .* 500"):
        chain(40, ", features: []")


@pytest.mark.parametrize("name", bundled_hypotheses())
def test_a_hypothesis_survives_being_written_and_fits_its_task(name):
    hypothesis = find_hypothesis(name, None)
    assert parse_hypothesis(hypothesis.to_yaml(), "h") == hypothesis
    check_hypothesis_fits(hypothesis, task_prompts(hypothesis.task or "sva", 4))


def test_selecting_and_naming_features_builds_the_true_graph(known_model):
    hypothesis = find_hypothesis("none", None).model_copy(update={"keep": ("embed",)})
    for component in ("L0H0", "L1H3", "L1H0", "L1H3"):
        hypothesis = toggle_component(hypothesis, component)
    assert hypothesis.rung == 2 and run_scrub(known_model, hypothesis).result == "fail"
    hypothesis = toggle_component(
        set_node_features(hypothesis, find_node_of_component(hypothesis, "L1H0"), ("first",)), "L0H1"
    )
    hypothesis = set_node_features(hypothesis, find_node_of_component(hypothesis, "L0H1"), ("second",))
    assert (
        hypothesis.rung == 3
        and len(hypothesis.nodes) == 2
        and run_scrub(known_model, hypothesis).result == "pass"
    )


def test_a_files_clean_prompts_are_scored_except_those_used_to_choose_the_hypothesis():
    pairs = [
        pair.model_copy(update={"corrupted_features": {}}) if k % 3 else pair
        for k, pair in enumerate(PROMPTS.pairs)
    ]
    scored = FileDataset(PROMPTS.model_copy(update={"pairs": tuple(pairs)})).examples_to_score(3, None)
    seen = {prompt for pair in pairs[:3] for prompt in (pair.clean, pair.corrupted)}
    assert [example.prompt for example in scored] == [pair.clean for pair in pairs if pair.clean not in seen]
    used_for_selection = {pair.clean for pair in task_prompts("sva", 400).pairs[:400]}
    assert not used_for_selection & {
        example.prompt for example in GeneratedDataset(task_prompts("sva", 40)).examples_to_score(400, None)
    }


def test_keeping_everything_or_a_handful_of_prompts_is_no_pass(known_model):
    keep_all_heads = "nodes: {a: {components: heads, keep: true}}\nedges: [a -> output]"
    summary = run_scrub(known_model, keep_all_heads)
    assert (
        summary.result == "inconclusive"
        and summary.figures.recovered_by_kept >= 0.8
        and "kept" in summary.reason
    )
    few = PROMPTS.model_copy(update={"pairs": PROMPTS.pairs[::5]})
    summary = run_scrub(known_model, without_features(TRUE_HYPOTHESIS), few)
    assert summary.result == "inconclusive" and "20 prompts" in summary.reason


def test_the_draws_do_not_depend_on_the_batches(known_model, monkeypatch):
    text = TRUE_HYPOTHESIS.replace("[second]", "[]")
    expected = run_scrub(known_model, text).figures.kl
    monkeypatch.setattr("shamrun.engine.circuits.scrubbing.run._CPU_MEMORY_BUDGET", 10**6)
    assert run_scrub(known_model, text).figures.kl == pytest.approx(expected, abs=1e-4)
