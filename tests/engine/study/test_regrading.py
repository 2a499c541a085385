"""Stored completions are graded again with no model, and only by an amendment."""

import shutil
import tarfile
from pathlib import Path

import pytest

from shamrun.app.cli.json_models.verdict import verdict_json
from shamrun.engine.grading.evals import regrade_after_amendment as regrade
from shamrun.engine.study.folder import Study
from shamrun.engine.study.judgement import Judgement
from support import custom_studies, studies
from support.commands import shamrun

CONTROL = {"id": "control", "task": {"builtin": "antonyms", "items": 20}}


def with_target(**changes):
    return {"outcomes": [{"id": "target", "task": custom_studies.TASK | changes}, CONTROL]}


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    edits = custom_studies.SMALL | {
        "runs": [*studies.ONE_RUN["runs"], {"id": "shuffled", "reward": "shuffled"}]
    }
    return studies.finish(
        custom_studies.frozen(tmp_path_factory.mktemp("regrading"), tiny_model, edits=edits, rows=150)
    )


@pytest.fixture
def study(finished, tmp_path):
    return Study.open(shutil.copytree(finished.path, tmp_path / "study"))


def test_a_new_pattern_gives_what_a_new_eval_gives(study, tmp_path):
    before = studies.scores(study)
    amended = studies.amend(study, with_target(pattern="[A-L]\\w+"))
    evaluated_again = studies.finish(Study.open(shutil.copytree(amended.path, tmp_path / "again")))
    assert regrade(amended) > 0 and studies.to_do(amended) == []
    assert studies.scores(amended).equals(studies.scores(evaluated_again))
    assert not studies.scores(amended).equals(before)
    assert verdict_json(Judgement.of(amended))["invariants"] == "agree"


def test_a_new_prompt_needs_the_model(study):
    amended = studies.amend(study, with_target(prompt="Now: {question}"))
    assert regrade(amended) == 0 and studies.to_do(amended)


def test_a_study_of_the_first_release_keeps_its_scores_until_it_is_regraded(tmp_path, queue):
    with tarfile.open(Path(__file__).parents[2] / "formats/1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = Study.open(tmp_path / "study")
    old.migrate_copies()
    before, files = studies.scores(old), studies.snapshot(old.path)
    assert "--regrade applies" in " ".join(shamrun("run", old.path).stderr.split())
    assert "is an amendment" in shamrun("run", old.path, "--regrade", fails=True).stderr
    after = studies.snapshot(old.path)
    assert files.items() <= after.items()
    assert {path.name for path in after.keys() - files.keys()} == {"other-keys.json"}

    stderr = shamrun("run", old.path, "--regrade", "--amend", "corrected graders").stderr
    new = Study.open(old.path)
    assert "--regrade applies" not in stderr and new.versions[-1].reason == "corrected graders"
    assert not [job for job in queue.listing(None).jobs if job.kind in ("train", "eval")]
    assert studies.scores(new).equals(before) and files.items() <= studies.snapshot(new.path).items()
    assert verdict_json(Judgement.of(new))["invariants"] == "agree"
