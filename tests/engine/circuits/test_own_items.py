"""The instruments on a study's own items: derived pairs, features and positions, and spellings."""

import json

import numpy as np
import pytest
import torch

from shamrun.engine.circuits.attention.request import AttentionRequest
from shamrun.engine.circuits.attention.summary import head_attention
from shamrun.engine.circuits.components import Component
from shamrun.engine.circuits.discovery.request import DiscoveryRequest
from shamrun.engine.circuits.discovery.to_hypothesis import discovered_heads
from shamrun.engine.circuits.mediation.request import mediation_request
from shamrun.engine.circuits.mediation.summary import disagrees_with_accuracy
from shamrun.engine.circuits.models import Checkpoint, ImpossibleError
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.patching.summary import summarize_patching
from shamrun.engine.circuits.prompts import study_prompts
from shamrun.engine.circuits.runtime.analysis import run_analysis
from shamrun.engine.circuits.runtime.checkpoints import load_hooked_model
from shamrun.engine.circuits.runtime.encoding import PromptTokenizer
from shamrun.engine.circuits.runtime.item_pairs import encode_pairs
from shamrun.engine.circuits.scrubbing.dataset import prompt_annotations
from shamrun.engine.circuits.scrubbing.item_dataset import ItemDataset
from shamrun.engine.circuits.scrubbing.loading import parse_hypothesis
from shamrun.engine.circuits.scrubbing.request import ScrubRequest
from shamrun.engine.circuits.scrubbing.summary import summarize_scrub
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from shamrun.engine.evaluation.run import evaluate_baseline
from shamrun.engine.study.evals import EvalSlot
from shamrun.engine.tasks.item_annotations import annotate_items
from shamrun.engine.tasks.items import Item, Message
from shamrun.engine.views.heatmap_types import HeatmapQuery, read_heatmap
from support import circuit, planted, studies
from support.hooked_models import TOKENIZER, with_hooks
from support.planted import END, Chain

MAIN = RunId("main", 0)


@pytest.fixture
def own_study(tmp_path):
    """A study of the model with a known circuit, on a data file. Only its base model is evaluated."""
    circuit.network().save_pretrained(tmp_path / "model")
    TOKENIZER.save_pretrained(tmp_path / "model")
    rows = [
        {
            "text": f"{first} {second} {third}",
            "first": first,
            "second thing": second,
            "answer": circuit.NAMES[a, b],
        }
        for a, first in enumerate(circuit.FIRST)
        for b, second in enumerate(circuit.SECOND)
        for third in (*circuit.THIRD, "has", "the", "to", "of")
    ]
    (tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    task = {"file": "rows.jsonl", "prompt": "{text} is", "grader": "first_word", "chat": False}
    study = studies.frozen(tmp_path, "./model", {"outcomes": [{"id": "target", "task": task}]})
    (tmp_path / "rows.jsonl").unlink()  # the freeze has all that is needed
    evaluate_baseline(study, Progress())
    return study


def base_model(study):
    return Checkpoint(study=study.path, run=MAIN, step=0)


def test_patching_discovery_and_scrubbing_find_the_circuit_with_no_file_of_pairs(own_study):
    model, prompts = base_model(own_study), study_prompts(own_study)
    hooked_model = load_hooked_model(model.ref())
    pairs = encode_pairs(hooked_model, prompts)
    used = [prompt for pair in pairs for prompt in (pair.clean, pair.corrupted)]
    assert len(set(used)) == 48 and all(np.not_equal(pair.clean, pair.corrupted).sum() == 1 for pair in pairs)
    scored = ItemDataset(hooked_model, prompts, ()).examples_to_score(0, None)
    assert len(scored) == 64 and not {tuple(TOKENIZER.encode(each.prompt)) for each in scored} & set(used)

    effects = summarize_patching(run_analysis(PatchRequest(model=model, prompts=prompts), Progress())).effects
    used_heads = {name for name, effect in effects.items() if "H" in name and abs(effect.share.value) > 0.1}
    discovery = DiscoveryRequest(model=model, prompts=prompts, threshold=0.05, seconds=60)
    assert (
        used_heads == set(discovered_heads(run_analysis(discovery, Progress()))) == {"L0H0", "L0H1", "L1H0"}
    )

    assert prompt_annotations(prompts) == (["answer", "first", "second_thing"], ["first", "second_thing"])
    true = circuit.TRUE_HYPOTHESIS.replace("[second]", "[second_thing]")
    for text, passes in (
        (true, True),
        (true.replace("[second_thing]", "[first]"), False),
        (true.replace("[L0H0],", "[L0H0], at: second_thing-2,"), False),
    ):
        request = ScrubRequest(model=model, prompts=prompts, hypothesis=parse_hypothesis(text, "h"))
        summary = summarize_scrub(run_analysis(request, Progress()), request.hypothesis)
        assert (summary.result == "pass") == passes


def test_attention_is_averaged_by_role(own_study):
    """Every head of this model attends equally to the five tokens."""
    request = AttentionRequest(model=base_model(own_study), outcome="target")
    run_analysis(request, Progress())
    rows = head_attention(Component.parse("L1H2"), request, [request]).rows
    roles = {
        "the first token",
        "the column first",
        "the column second_thing",
        "the token 1 back",
        "'is', itself",
    }
    assert {row.role: row.main.value for row in rows} == pytest.approx(dict.fromkeys(roles, 0.2))


def rewrite_completions(study, write):
    """Replace the baseline's completions with ``write(item)``, graded as right."""
    stored = base_model(study).stored_eval(study, "target")
    completions = [write(item) for item in study.items(study.pinned.outcome_items["target"])]
    studies.replace_eval(EvalSlot.of(stored), stored.samples().assign(completion=completions, status="right"))


def test_pairs_follow_the_models_own_way_to_write_an_answer(own_study):
    before = study_prompts(own_study).hash
    rewrite_completions(own_study, lambda item: f" . {item.answers[0].upper()}")
    prompts = study_prompts(own_study)
    answer_format = prompts.answer_format()
    assert (set(answer_format.lead_ins.values()), answer_format.letter_case) == ({" . "}, "upper")
    assert prompts.hash != before


def test_long_answers_have_no_pairs_and_the_map_says_what_works(own_study):
    rewrite_completions(own_study, lambda item: "- " * 50 + item.answers[0])
    with pytest.raises(ImpossibleError, match="after reasoning"):
        study_prompts(own_study).answer_format()
    heatmap = read_heatmap(HeatmapQuery(own_study.path, MAIN, 0))
    assert not heatmap.rows and not heatmap.missing_job_keys and "Ablate" in heatmap.remarks[0].text


def test_features_and_positions_come_from_the_answer_and_the_columns():
    stories = [
        ("Ann", "cup", "Anna has a cup. Ann has a cup?"),
        ("Bo", "hat", "BO has a hat. Who has the hat?"),
    ] * 2
    items = [
        Item(id=str(k), prompt=text + " " * k, answers=(name,)) for k, (name, _, text) in enumerate(stories)
    ]
    columns = {
        str(k): {
            "the thing": thing,
            "meta": {"level": k // 2},
            "row": k,
            "tags": ["a"],
            "same": 1,
            "end": k % 2,
        }
        for k, (_, thing, _) in enumerate(stories)
    }
    first, second, *_ = annotate_items(items, columns)
    assert first.features == {"answer": "Ann", "answer_position": "4", "the_thing": "cup", "meta.level": "0"}
    assert first.spans == {"answer": (16, 19), "the_thing": (26, 29), "first_the_thing": (11, 14)}
    assert second.spans["answer"] == (0, 2)


def test_a_position_in_a_chat_is_not_taken_from_a_later_repeat_of_its_words():
    turns = (
        Message(role="system", content="the key"),
        Message(role="user", content="Tom has the cup . Tom is"),
    )
    assert PromptTokenizer(with_hooks(circuit.network()), turns, chat=False).last_token_of("Tom") == 3


def mediate(study):
    return run_analysis(mediation_request(study, MAIN, 1), Progress())


def sigmoid(logit):
    return float(torch.tensor(float(logit)).sigmoid())


def test_mediation_scores_the_spellings_that_the_grader_accepts(tmp_path):
    """After a quote mark, the model writes the letter with no space, and sometimes in lower case."""
    chain = Chain('"', {'"': {"B": 18, "b": 18, "C": 22}}, planted=('"', "B", 8))
    study = planted.study(tmp_path, chain, "B", "first_word", {"decoding": {"max_tokens": 1}})
    result = mediate(study)
    (measure,) = result.measures
    can_be_right = measure.donor > 0.5
    assert can_be_right.mean() == pytest.approx(result.stored_accuracy[1]) and result.stored_accuracy[0] == 0
    assert measure.base[can_be_right] == pytest.approx(sigmoid(np.log(2) - 4), abs=2e-3)
    assert measure.donor[can_be_right] == pytest.approx(sigmoid(4), abs=2e-3)
    assert measure.sets["own"].members == ["L2MLP"] and not disagrees_with_accuracy(result)
    assert disagrees_with_accuracy(result.model_copy(update={"stored_accuracy": (0.0, 0.4)}))


def test_a_number_that_goes_on_is_not_the_right_answer(tmp_path):
    """Both models start with 1. The base model then mostly writes 12."""
    chain = Chain(
        " is", {" is": {" ": 20}, " ": {"1": 20}, "1": {"2": 23, END: 20}, "2": {END: 20}}, ("1", END, 6)
    )
    result = mediate(planted.study(tmp_path, chain, "1", "numeric"))
    (measure,) = result.measures
    can_be_right = measure.donor > 0.5
    assert can_be_right.mean() == pytest.approx(result.stored_accuracy[1])
    assert measure.base[can_be_right] == pytest.approx(sigmoid(-3), abs=5e-3)
