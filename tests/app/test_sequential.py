"""A sequential study stops by itself, with no command waiting for it, and stays pre-registered."""

import json
import shutil

import pandas as pd
import pytest

from shamrun.engine import judge
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.study.folder import Study
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.study.sequential import stop_if_final
from support import fabricated, studies
from support.commands import shamrun

SEQUENTIAL = {"seeds": [2, 0, 1, 3, 4, 5], "design.stop_early": True}


def test_it_stops_once_the_verdict_is_final_and_does_no_needless_work(tiny_model, tmp_path, queue):
    path = studies.create(
        tmp_path, tiny_model, SEQUENTIAL | {"circuits": {"patch": {"seeds": [5], "steps": [16]}}}
    ).path
    ids = json.loads(shamrun("run", path, "--detach", "--json").stdout)["jobs"]
    queue.wait(ids)
    shamrun("queue", "wait")
    verdict = json.loads(shamrun("run", path, "--json").stdout)
    seeds = verdict["study"]["seeds"]
    assert (verdict["headline"], verdict["final"], verdict["level"]) == ("promoted", True, 0.985)
    assert seeds == SEQUENTIAL["seeds"][: len(seeds)] and 3 <= len(seeds) <= 4
    assert {int(folder.name) for folder in path.glob("runs/main/*")} == set(seeds)
    assert [folder.name for folder in path.glob("runs/constant/*")] == ["2"]
    scores = studies.scores(Study.open(path))
    assert set(scores.query("outcome == 'control' and arm == 'main'").step) == {0, 16}
    assert not any(job.is_active for job in queue.listing().jobs)

    arms = verdict["study"]["arms"]
    assert arms["main"]["kl"] > 0
    assert arms["shuffled"]["changed_answers"] > 0 and arms["constant"]["changed_answers"] == 0
    file = tmp_path / "scores.csv"
    shamrun("export", path, "-o", file)
    assert judge(pd.read_csv(file)).reason == verdict["reason"]


def add_seeds(study, seeds, gain):
    for seed in seeds:
        for arm in ("main", "shuffled"):
            fabricated.add_run(study, RunId(arm, seed), gain)


def test_looks_are_taken_in_the_frozen_order_and_later_seeds_change_nothing(tmp_path):
    arms = [{"id": "main", "reward": "verifiable"}, {"id": "shuffled", "reward": "shuffled"}]
    study = fabricated.frozen(tmp_path, SEQUENTIAL | {"runs": arms})
    fabricated.add_baseline(study)
    add_seeds(study, [0, 1, 3], 0.4)
    assert not stop_if_final(study)
    blocker = Judgement.of(study.path).verdict.blockers[0]
    assert blocker.kind == "missing" and "main/2" in blocker.reason

    add_seeds(study, [2], 0.4)
    verdict = Judgement.of(study.path).verdict
    assert stop_if_final(study) and studies.to_do(study) == [] and verdict.verdict == "promoted"
    add_seeds(study, [4], -0.3)
    assert Judgement.of(study.path).verdict == verdict

    shutil.rmtree(study.path / "runs/main/1")
    assert "train main/5" in studies.to_do(study), "the record of the stop no longer applies"
    assert studies.amend(study, {"seeds": [3, 0, 1, 2, 4, 5]}).versions[-1].after_results


def test_a_constant_arm_that_did_change_runs_at_every_seed(tmp_path):
    study = fabricated.frozen(tmp_path)
    assert [job for job in studies.to_do(study) if job.startswith("train constant")] == ["train constant/0"]
    fabricated.add_run(study, RunId("constant", 0))
    assert "train constant/2" in studies.to_do(study)


def test_a_control_can_be_evaluated_at_more_steps_and_stay_pre_registered(study):
    outcomes = study.protocol.model_dump(mode="json", exclude_defaults=True)["outcomes"]
    study = studies.finish(studies.amend(study, {"outcomes": [outcomes[0], outcomes[1] | {"steps": [8]}]}))
    assert set(studies.scores(study).query("outcome == 'control' and arm == 'main'").step) == {0, 8, 16}
    assert Judgement.of(study.path).headline == "promoted"


@pytest.mark.parametrize("seeds", [[0, 1], [*range(21)]])
def test_too_few_or_too_many_seeds_are_refused(tmp_path, seeds):
    with pytest.raises(UserError, match=r"\b3\b.*\b20 seeds"):
        fabricated.frozen(tmp_path, SEQUENTIAL | {"seeds": seeds})
