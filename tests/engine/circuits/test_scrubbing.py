"""Causal scrubbing on a model whose circuit is known, and on random ones."""

import random
import re

import pytest

from shamrun.engine.circuits.models import PretrainedModel
from shamrun.engine.circuits.prompts import task_prompts
from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.scrubbing.batches import PromptBatcher
from shamrun.engine.circuits.scrubbing.dataset import ScrubDataset
from shamrun.engine.circuits.scrubbing.hypothesis import bundled_hypotheses, find_hypothesis, parse_hypothesis
from shamrun.engine.circuits.scrubbing.request import check_hypothesis_fits, scrub_request
from shamrun.engine.circuits.scrubbing.run import scrub
from shamrun.engine.circuits.scrubbing.selection import owner, toggled, with_features
from shamrun.engine.circuits.scrubbing.summary import scrub_sentences, summarize_scrub
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Progress
from shamrun.engine.tasks.annotated_prompts import PAIR_TASKS
from support import circuit
from support.circuit import PROMPTS, TRUE
from support.hooked_models import WORDS, hooked, network


@pytest.fixture(scope="module")
def known():
    return hooked(circuit.network())


def scrubbed(hooked_model, hypothesis, prompts=PROMPTS):
    if isinstance(hypothesis, str):
        hypothesis = (
            parse_hypothesis(hypothesis, "h.yaml") if ":" in hypothesis else find_hypothesis(hypothesis, None)
        )
    request = scrub_request(PretrainedModel(name="", revision=""), prompts, hypothesis)
    return summarize_scrub(scrub(hooked_model, request, Progress()), hypothesis)


def without_features(text):
    return re.sub(r", features: \[\w*\]", "", text)


def test_the_true_hypothesis_passes_though_two_unlisted_heads_cancel(known):
    found = scrubbed(known, TRUE)
    assert found.result == "pass" and found.kl.high < 1e-3 < 3 < found.kl_empty
    assert found.kl_floor < 1e-3 and found.recovered_by_kept < 0.05 and found.rivals.mean < 0.5
    assert found.logit_difference_recovered.value == pytest.approx(1, abs=0.01) and found.kept == ["embed"]
    for trial in found.interchanges.values():
        assert trial.right == trial.trials == 64 and trial.right_changing == trial.changing > 30
    # Listing one of the two gives it another prompt than its twin's, and they no longer cancel.
    split = TRUE.replace("edges:", "  noise: {components: [L0H2], features: []}\nedges:\n  - noise -> output")
    assert scrubbed(known, split).result == "fail"


def test_swapped_roles_fail_though_resample_ablation_passes_them(known):
    swapped = TRUE.replace("[first]", "[x]").replace("[second]", "[first]").replace("[x]", "[second]")
    found = scrubbed(known, swapped)
    assert found.result == "fail" and found.recovered.high < 0.3 and "too few components" in found.reason
    assert all(trial.right_changing == 0 for trial in found.interchanges.values())
    ablated = scrubbed(known, without_features(swapped))
    assert ablated.result == "pass" and ablated.kl.high < 1e-3 and ablated.kl_floor is None


@pytest.mark.parametrize("node", ["reader", "other_reader"])
def test_leaving_a_node_out_fails(known, node):
    rest = "".join(line for line in TRUE.splitlines(True) if not re.match(rf"\W*{node}\b", line))
    assert scrubbed(known, rest).result == scrubbed(known, without_features(rest)).result == "fail"


def test_the_floor_tells_too_few_features_from_too_few_components(known):
    found = scrubbed(known, TRUE.replace("[second]", "[]"))
    assert found.recovered_at_floor < 0.7 and "too few features" in found.reason


def test_a_node_counts_only_at_its_positions(known):
    def at(places):
        return scrubbed(known, TRUE.replace("[L0H0],", f"[L0H0], at: [{places}],")).kl.value

    assert at("one, two, two+1, end") < 1e-3 < at("one, two") < at("end-4")


def test_each_path_gets_a_prompt_of_its_own(known):
    """The twins cancel only if their prompts share the third object."""
    twins = "  up: {components: [L0H2], features: [%s]}\n  down: {components: [L0H3], features: [%s]}\n"
    text = TRUE.replace("edges:", twins + "edges:\n  - up -> output\n  - down -> output")
    assert scrubbed(known, text % ("third", "third")).result == "pass"
    assert scrubbed(known, text % ("", "")).result == "fail"
    together = TRUE.replace(
        "edges:", "  both: {components: [L0H2, L0H3], features: []}\nedges:\n  - both -> output"
    )
    assert scrubbed(known, together).result == "pass"


def test_what_is_kept_stays_on_its_parents_prompt(known):
    kept = TRUE.replace("[L0H0], features: [first]", "[L0H0], keep: true")
    assert scrubbed(known, kept).result == "pass" and scrubbed(known, kept).kept == ["embed", "reader"]
    assert scrubbed(known, kept.replace("end, features: [first]", "end, features: []")).result == "fail"
    assert scrubbed(known, TRUE.replace("[embed]", "none")).result == "fail"


def test_a_feature_with_no_donor_makes_an_empty_test(known):
    found = scrubbed(known, TRUE.replace("[second]", "[first, second, third]"))
    assert found.result == "inconclusive" and "empty for other_reader" in found.reason
    assert any("100% of prompts had no donor" in sentence for sentence in scrub_sentences(found))


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "qwen3", "mistral"])
def test_all_gives_zero_and_none_recovers_nothing(architecture):
    hooked_model, prompts = hooked(network(architecture)), task_prompts("binding", 20)
    everything, nothing = (scrubbed(hooked_model, name, prompts) for name in ("all", "none"))
    assert everything.kl.high < 1e-6 and everything.result == "pass" and not everything.rivals
    assert nothing.recovered.value == pytest.approx(0, abs=1e-5) and nothing.kept == []


def test_a_model_that_does_not_add_up_is_refused():
    with pytest.raises(UserError, match="straight into the residual stream"):
        scrubbed(hooked(network("gemma2")), "all")


@pytest.mark.parametrize("task", PAIR_TASKS)
def test_donors_agree_on_the_features_and_scored_prompts_chose_nothing(task):
    prompts = task_prompts(task, 20)
    pool, rng = ScrubDataset(prompts), random.Random(0)
    examples = pool.scored(0, None)
    assert len(examples) == 20 and not {s.prompt for s in examples} & {
        pair.clean for pair in prompts.pairs[:20]
    }
    for example in examples:
        agreed = pool.features[:-3]
        donor = pool.donor(rng, example, agreed, lambda _: True)
        assert donor.prompt != example.prompt and donor.template == example.template
        assert all(donor.features[name] == example.features[name] for name in agreed)
        assert all(example.prompt.startswith(mark) for mark in example.marks.values())


def test_named_positions_are_the_right_tokens():
    pool = ScrubDataset(task_prompts("binding", 10))
    stage = PromptBatcher(DecomposedBlock(hooked(network("llama"))), pool, False)
    for example in pool.scored(0, None):
        tokens = WORDS.convert_ids_to_tokens(stage.tokens(example))
        found = [tokens[stage.index(example, place)] for place in ("object", "query", "query+1", "end")]
        assert found == [example.features["object"]] * 2 + ["belongs", "to"]
        assert f"{example.answer} has the {example.features['object']}." in example.prompt


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  - mover -> output", "  - mover -> output\n  - mover -> reader", "There is a cycle: "),
        ("L1H0", "L2H0", "mover has L2H0, but this model has 2 layers of 4 heads"),
        ("L1H0", "1.0", "line 4: nodes.mover.components: 1.0 is not a component"),
        (
            "[second]",
            "[colour]",
            "depends on colour, and objects has no such feature. It has first, second and third",
        ),
        (
            "at: end, features: [first]",
            "at: middle",
            "is at middle, and objects has only all, end, one and two",
        ),
        ("at: end, features: [first]", "at: end+1", "lies outside the 5 tokens"),
        ("- reader -> mover", "- reeder -> mover", "line 7: edges.0.: There is no node reeder"),
        ("- reader -> mover", "- reader mover", "Write each edge on its own line"),
        ("  - reader -> mover\n", "", "nodes.reader: It feeds nothing"),
        ("- reader -> mover", "- reader -> other_reader", "Nothing of reader comes before other_reader"),
        ("[L0H1]", "[heads]", "L0H0 is also in reader"),
        ("[L0H1]", "[L0H0]", "L0H0 is also in reader"),
        ("keep: [embed]", "threshold: 80", "Write 80% as 0.8"),
        ("features: [second]", "feature: [second]", "Unknown key. Use one of components, at, features, keep"),
    ],
)
def test_a_faulty_hypothesis_gets_a_clear_error(known, old, new, message):
    with pytest.raises(UserError, match=message):
        scrubbed(known, TRUE.replace(old, new))


def test_the_cost_is_counted_first_and_refused_past_the_limit():
    def chain(count, more):
        nodes = "".join(f"  n{k}: {{components: [L{k}H0]{more}}}\n" for k in range(count))
        edges = [f"n{a} -> n{b}" for b in range(count) for a in range(b)] + [f"n{count - 1} -> output"]
        return parse_hypothesis(f"nodes:\n{nodes}edges: [{', '.join(edges)}]\n", "h")

    assert (chain(6, ", features: []").runs(), chain(40, "").runs()) == (33, 41)
    with pytest.raises(UserError, match="549,755,813,889 runs of a node, and the limit is 500"):
        chain(40, ", features: []")


@pytest.mark.parametrize("name", bundled_hypotheses())
def test_a_hypothesis_survives_being_written_and_fits_its_task(name):
    hypothesis = find_hypothesis(name, None)
    assert parse_hypothesis(hypothesis.to_yaml(), "h") == hypothesis
    check_hypothesis_fits(hypothesis, task_prompts(hypothesis.task or "sva", 4))


def test_selecting_and_naming_features_builds_the_true_graph(known):
    hypothesis = find_hypothesis("none", None).model_copy(update={"keep": ("embed",)})
    for component in ("L0H0", "L1H3", "L1H0", "L1H3"):
        hypothesis = toggled(hypothesis, component)
    assert hypothesis.rung == 2 and scrubbed(known, hypothesis).result == "fail"
    hypothesis = toggled(with_features(hypothesis, owner(hypothesis, "L1H0"), ("first",)), "L0H1")
    hypothesis = with_features(hypothesis, owner(hypothesis, "L0H1"), ("second",))
    assert (
        hypothesis.rung == 3 and len(hypothesis.nodes) == 2 and scrubbed(known, hypothesis).result == "pass"
    )


def test_a_files_clean_prompts_are_scored_but_for_those_that_chose_the_hypothesis():
    pairs = [
        pair.model_copy(update={"corrupted_features": {}}) if k % 3 else pair
        for k, pair in enumerate(PROMPTS.pairs)
    ]
    scored = ScrubDataset(PROMPTS.model_copy(update={"pairs": tuple(pairs)})).scored(3, None)
    seen = {prompt for pair in pairs[:3] for prompt in (pair.clean, pair.corrupted)}
    assert [example.prompt for example in scored] == [pair.clean for pair in pairs if pair.clean not in seen]
    chose = {pair.clean for pair in task_prompts("sva", 400).pairs[:400]}
    assert not chose & {example.prompt for example in ScrubDataset(task_prompts("sva", 40)).scored(400, None)}


def test_keeping_everything_or_a_handful_of_prompts_is_no_pass(known):
    whole = "nodes: {a: {components: heads, keep: true}}\nedges: [a -> output]"
    assert "keep less" in scrubbed(known, whole).reason
    few = PROMPTS.model_copy(update={"pairs": PROMPTS.pairs[::5]})
    assert "A pass needs 20 prompts" in scrubbed(known, without_features(TRUE), few).reason


def test_the_draws_do_not_depend_on_the_batches(known, monkeypatch):
    text = TRUE.replace("[second]", "[]")
    expected = scrubbed(known, text).kl
    monkeypatch.setattr("shamrun.engine.circuits.scrubbing.run._CPU_BUDGET", 10**6)
    assert scrubbed(known, text).kl == pytest.approx(expected, abs=1e-4)
