"""Ablate and swap, on a study with a planted change and on one that was really trained."""

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.ablation.request import UpdatePart
from shamrun.engine.circuits.ablation.summary import ablation_findings, summarize_ablation
from shamrun.engine.circuits.ablation.update import TrainedUpdate
from shamrun.engine.circuits.conditions.comparison import ConditionComparison
from shamrun.engine.circuits.conditions.runs import checkpoints_to_compare
from shamrun.engine.circuits.models import Checkpoint
from shamrun.engine.circuits.planning import planned_analyses, regeneration_request
from shamrun.engine.circuits.runtime.analysis import run_analysis
from shamrun.engine.circuits.runtime.model_pair import ModelPair
from shamrun.engine.circuits.swapping.summary import summarize_swaps, swap_findings
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Preempted, Progress
from shamrun.engine.report.writing import write_report
from shamrun.engine.study.evals import EvalSlot
from shamrun.engine.views.samples import SampleQuery
from shamrun.engine.views.token_colours import read_token_colours, token_distance_request
from support import models, planted, studies

MAIN = RunId("main", 0)


@pytest.fixture(scope="module", params=["lora", "full"])
def planted_study(request, tmp_path_factory):
    return planted.study(tmp_path_factory.mktemp("planted"), is_full=request.param == "full")


def compare(study, name, seeds=None, placebo="shuffled", count=None):
    checkpoints = checkpoints_to_compare(
        study, study.protocol.training.steps, seeds or study.protocol.seeds, placebo
    )
    requests = [regeneration_request(study, name, checkpoint, count=count) for checkpoint in checkpoints]
    for request in requests:
        run_analysis(request, Progress())
    return ConditionComparison(requests)


def shares(comparison):
    return {name: round(comparison.share(name), 6) for name in comparison.names}


def assert_ends_are_the_studys_scores(study, comparison):
    table = studies.scores(study).query("outcome == 'target'")
    items = [item.id for item in study.items(study.pinned.outcome_items["target"])][: comparison.item_count]
    for run, values in comparison.values.items():
        for name, step in (("none", 0), ("all", comparison.step)):
            rows = table[(table["arm"] == run.arm) & (table["seed"] == run.seed) & (table["step"] == step)]
            expected = rows.groupby("item")["score"].mean()[items]
            assert values[comparison.names.index(name)].tolist() == pytest.approx(expected.tolist())


def test_ablate_finds_the_planted_layer(planted_study):
    comparison = compare(planted_study, "ablate")
    assert_ends_are_the_studys_scores(planted_study, comparison)
    found = shares(comparison)
    assert comparison.gain.low > 0.5 and comparison.share("all", "shuffled") == 0
    assert [found[f"only layer {layer}"] for layer in range(4)] == [0, 0, 1, 0]
    assert [found[f"without layer {layer}"] for layer in range(4)] == [1, 1, 0, 1]
    assert (found["only the MLPs"], found["only attention"]) == (1, 0)
    assert (found["only the top rank"], found["without the top rank"]) == (1, 0)
    assert "lives in layer 2" in next(ablation_findings(comparison))


def test_swap_finds_the_planted_token(planted_study):
    comparison = compare(planted_study, "swap")
    assert_ends_are_the_studys_scores(planted_study, comparison)
    first = [swap for swap in comparison.fullest.swaps if swap.choice == "first"]
    found = shares(comparison)
    assert [found[str(swap)] for swap in first if swap.writer == "trained"] == [0, 0, 1, 1, 1]
    assert [found[str(swap)] for swap in first if swap.writer == "base"] == [1, 1, 0, 0, 0]
    result = comparison.results[MAIN]
    for name, share in (("trained writes the 1 most different", 1), ("base writes the 1 most different", 0)):
        assert found[name] == share and result.swapped_tokens[[*map(str, result.swaps)].index(name)] == 1
    token = result.differing_tokens[0]
    assert (token.text, token.base_text, token.position) == (" has", " is", 3) and token.share > 0.99
    assert "writes the first 3 tokens" in " ".join(swap_findings(comparison))


def test_a_stored_completion_is_coloured_at_the_planted_token(planted_study):
    query = SampleQuery(planted_study.path, MAIN, 1, "target")
    assert read_token_colours(query, 5).job_keys
    run_analysis(token_distance_request(query, 5), Progress())
    colours = read_token_colours(query, 5)
    assert colours.checkpoint.ends == [4, 8, 12, 16] and colours.base.ends == [4, 8, 11, 16]
    moved = float(torch.tensor(3.0).sigmoid() - torch.tensor(-3.0).sigmoid())
    assert (
        colours.checkpoint.distances == pytest.approx([0, 0, moved, 0, 0], abs=0.01) == colours.base.distances
    )


def test_the_report_has_the_summary_and_the_charts(planted_study, tmp_path):
    compare(planted_study, "ablate"), compare(planted_study, "swap")
    write_report(planted_study, tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text()
    assert "lives in layer 2" in text and "circuits-ablate-1" in text and "circuits-swap-2" in text


@pytest.mark.parametrize("name", ["ablate", "swap"])
def test_the_ends_of_a_sampled_eval_are_reproduced_on_its_first_items(name, tmp_path):
    chain = planted.DETOUR._replace(planted=(" key", " has", 3.5))
    study = planted.study(
        tmp_path, chain, edits={"decoding": {"max_tokens": 5, "temperature": 1, "samples": 3}}
    )
    comparison = compare(study, name, seeds=[1], placebo=None, count=12)
    assert comparison.item_count == 12 and len(set(comparison.values["main", 1].flatten())) > 2
    assert_ends_are_the_studys_scores(study, comparison)


def test_a_trained_study_and_an_arm_that_never_moved(study):
    comparison = compare(study, "ablate", seeds=[0], placebo="constant")
    assert_ends_are_the_studys_scores(study, comparison)
    assert comparison.results["constant", 0].names == ["none", "all"]
    summary = summarize_ablation(comparison)
    assert "one seed" in " ".join(summary.sentences) and "reproduce" in summary.sentences[-1]
    assert {condition.change for condition in summary.document.results[1].conditions} == {0}
    assert "nothing to swap" in " ".join(summarize_swaps(compare(study, "swap", seeds=[0])).sentences)

    stored = Checkpoint(study=study.path, run=MAIN, step=16).stored_eval(study, "target")
    studies.replace_eval(EvalSlot.of(stored), stored.samples().assign(score=0.0))
    assert "Warning: main/0" in next(compare(study, "ablate", seeds=[0], placebo=None).checks())


def test_a_result_on_more_items_serves_fewer_and_a_stopped_job_keeps_its_conditions(study, monkeypatch):
    class StopsHalfway(Progress):
        done = 0

        def report(self, done, total):
            self.done = done

        def is_preempted(self):
            return self.done >= 50

    checkpoint = Checkpoint(study=study.path, run=MAIN, step=16)
    request, fewer, more = (regeneration_request(study, "ablate", checkpoint, count=n) for n in (30, 9, 60))
    with pytest.raises(Preempted):
        run_analysis(request, StopsHalfway())
    generated = []
    build = TrainedUpdate.weights
    monkeypatch.setattr(TrainedUpdate, "weights", lambda *arguments: generated.append(1) or build(*arguments))
    run_analysis(request, Progress())
    assert len(generated) == 4  # of 8 distinct conditions
    assert (fewer.needs_computing(), more.needs_computing()) == (False, True)
    assert ConditionComparison([fewer]).item_count == 9


def test_a_protocol_plans_both_for_main_and_the_placebo(study):
    amended = studies.amend(
        study, {"circuits": {"ablate": {"seeds": [1], "items": 9}, "swap": {"seeds": [1]}}}
    )
    titles = [f"{name} {arm}/1 step 16" for name in ("ablate", "swap") for arm in ("main", "shuffled")]
    assert [request.title for request in planned_analyses(amended)] == titles


@pytest.mark.parametrize("rank", [1, 2])
def test_the_top_ranks_are_those_of_the_svd(rank):
    torch.manual_seed(0)
    lora_a, lora_b, base = torch.randn(4, 30), torch.randn(20, 4), torch.randn(20, 30)
    left, values, right = torch.linalg.svd(lora_b @ lora_a)
    top = (left[:, :rank] * values[:rank]) @ right[:rank]
    adapter = TrainedUpdate({"m.0.lora_A.weight": lora_a, "m.0.lora_B.weight": lora_b}, None)
    full = TrainedUpdate({"m.0.weight": base + lora_b @ lora_a}, {"m.0.weight": base})
    for keep, expected in ((True, top), (False, lora_b @ lora_a - top)):
        part = UpdatePart(kind="ranks", rank=rank)
        new_b = adapter.weights(adapter.selection(part, keep))["m.0.lora_B.weight"]
        new_weight = full.weights(full.selection(part, keep))["m.0.weight"]
        assert np.allclose(new_b @ lora_a, expected, atol=1e-3) and np.allclose(
            new_weight - base, expected, atol=1e-3
        )


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral", "lfm2"])
@torch.no_grad()
def test_distances_in_a_padded_batch_equal_those_of_plain_forward_passes(architecture, monkeypatch):
    monkeypatch.setattr("shamrun.engine.circuits.runtime.model_pair._POSITIONS_PER_PASS", 9)
    pair = ModelPair.__new__(ModelPair)
    pair.base, pair.trained = models.random_model(architecture), models.random_model(architecture)
    for weight in pair.trained.network.parameters():
        weight += 0.05 * torch.randn_like(weight)
    prompts, completions = [[5, 6, 7], [8, 9], [5, 6, 7]], [[*range(20, 28)], [], [30, 31]]
    for prompt, completion, compared in zip(
        prompts, completions, pair.compare(prompts, completions), strict=True
    ):
        base, trained = (
            model.network(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 :].softmax(-1)
            for model in (pair.base, pair.trained)
        )
        assert compared.distances == pytest.approx(((base - trained).abs().sum(-1) / 2).tolist(), abs=1e-4)
