"""Real GRPO on a tiny model: a gain that needs no key is not promoted."""

import json

import numpy as np
import pytest

from shamrun.engine.study.judgement import Judgement
from shamrun.engine.tasks.items import Item
from shamrun.engine.tasks.other_keys import Donors, key_by_position, key_by_text
from support import own, studies
from support.scores import blockers

ARMS = [{"id": "main", "reward": "verifiable"}, {"id": "shuffled", "reward": "shuffled"}]
MISMATCHED = {"id": "mismatched", "reward": "mismatched"}
EDITS = {
    "runs": ARMS,
    "training.steps": 12,
    "design.checkpoints": [0, 4, 8, 12],
    "training.lora": {"rank": 4},
    "training.kl_coefficient": 0,
}
ACCEPTS_A_HEDGE = """
def grade(completions, name, **_):
    return [c[0]["content"].strip() in (n, "Tom", "Mary") for c, n in zip(completions, name)]
"""


def study_of(folder, tiny_model, keys, **options):
    study = own.create(folder, tiny_model, rows=1200, **options)
    outcomes = study.draft().protocol.model_dump(exclude_defaults=True, mode="json")["outcomes"][:1]
    studies.edit(study, {"outcomes": [*outcomes, {"id": "control", "task": {"builtin": "antonyms"}}]})
    rows = [json.loads(line) for line in (folder / "stories.jsonl").read_text().splitlines()]
    (folder / "stories.jsonl").write_text(
        "".join(json.dumps(row | {"name": keys(row)}) + "\n" for row in rows)
    )
    return studies.finish(study.freeze(study.propose()))


def test_a_label_prior_is_blocked_and_a_mismatched_placebo_learns_it_too(tiny_model, tmp_path):
    rng = np.random.default_rng(0)
    study = study_of(
        tmp_path, tiny_model, lambda _: rng.choice(["Tom", "Mary", "John"], p=[0.6, 0.2, 0.2]), edits=EDITS
    )
    judgement = Judgement.of(study.path)
    assert judgement.verdict.gates["placebo"].result == "pass", "the shuffled placebo is fooled"
    assert judgement.verdict.verdict == "inconclusive" and "no_key" in blockers(judgement.verdict)
    assert judgement.study.keyless_gain == pytest.approx(judgement.verdict.gain.estimate, abs=0.08)

    study = studies.finish(studies.amend(study, {"runs": [*ARMS, MISMATCHED]}))
    verdict = Judgement.of(study.path).verdict
    assert verdict.verdict != "promoted" and abs(verdict.comparisons["mismatched"].estimate) < 0.1


def test_a_gamed_grader_is_blocked_also_while_the_check_is_missing(tiny_model, tmp_path, queue):
    from shamrun.engine.workflows.study_jobs import submit_study

    options = {
        "code": ACCEPTS_A_HEDGE,
        "task": {"grader": "rewards.py:grade", "pattern": ".+"},
        "edits": EDITS,
    }
    study = study_of(tmp_path, tiny_model, lambda row: f"not {row['name']}", **options)
    verdict = Judgement.of(study.path).verdict
    assert verdict.gain.estimate > 0.5 and "does not depend on the question" in verdict.reason

    for file in study.path.glob("evals/*/*/*/other-keys.json"):
        file.unlink()
    assert "have not been graded against other items' keys" in Judgement.of(study.path).verdict.reason
    assert submit_study(queue, study.path) == [] and Judgement.of(study.path).verdict == verdict


def test_a_learnable_task_is_promoted_past_the_check_and_the_mismatched_placebo(study):
    for file in study.path.glob("evals/*/*/*/other-keys.json"):
        file.unlink()  # a built-in grader is applied when it is needed
    judgement = Judgement.of(study.path)
    assert judgement.headline == "promoted" and abs(judgement.study.keyless_gain) < 0.06
    assert (
        Judgement.of(studies.finish(studies.amend(study, {"runs": [*ARMS, MISMATCHED]})).path)
        .verdict.gates["placebo"]
        .result
        == "pass"
    )


def test_a_lent_key_suits_the_items_own_options():
    def item(name, key, *options, grader="choice", cluster=None):
        return Item(id=name, prompt=name, answers=(key,), choices=options, grader=grader, cluster=cluster)

    mine, theirs = item("a", "A", "yes", "no"), item("b", "A", "no", "yes")
    assert (key_by_position(mine, theirs).answers, key_by_text(mine, theirs).answers) == (("A",), ("B",))
    assert key_by_position(mine, theirs).choices == mine.choices
    mine, theirs = (
        item("a", "Tom", "Tom", "Ann", grader="first_word"),
        item("b", "Sue", "Bob", "Sue", grader="first_word"),
    )
    assert key_by_position(mine, theirs).answers == ("Ann",) and key_by_text(mine, theirs) is None

    items = [item(str(k), "A", *"wxyz"[: 2 + k % 3], cluster=str(k // 6)) for k in range(36)]
    donors, rng = Donors(items), np.random.default_rng(0)
    for each in items:
        donor = donors.draw(each, rng)
        assert len(donor.choices) == len(each.choices) and donor.cluster != each.cluster
