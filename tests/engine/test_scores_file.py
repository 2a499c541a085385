import gzip
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from shamrun.app.cli.json_models.verdict import verdict_json
from shamrun.engine import judge
from shamrun.engine.core.errors import UserError
from shamrun.engine.scores.scores_file import read_scores, write_scores
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.study.sources import open_verdict_source
from support.scores import made_up_scores

SCORES = made_up_scores(items=30, control={"items": 30}).assign(score=lambda s: s.score * 0.75)
CLEAN = SCORES.to_csv(index=False)


def verdict_of(tmp_path, data, name="scores.csv"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return Judgement.of(tmp_path / name).verdict


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SCORES.to_csv(index=False, sep=";", decimal=","),
        SCORES.to_csv(index=False, decimal=","),
        SCORES.to_csv(index=False, sep="\t"),
        SCORES.to_csv(),
        SCORES.to_csv(index=False, quoting=1),
        SCORES[SCORES.columns[::-1]].assign(comment="a, b").to_csv(index=False),
        SCORES.astype({"seed": float, "step": float}).to_csv(index=False),
        CLEAN.upper(),
        CLEAN.replace(",", " , "),
        "My run, 3 May\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n", 3) + "\n\n",
    ],
    ids=range(13),
)
def test_files_as_people_save_them(tmp_path, text):
    assert verdict_of(tmp_path, text) == judge(SCORES)


def test_gzip_and_truth_values(tmp_path):
    truths = SCORES.assign(score=SCORES.score > 0)
    assert verdict_of(tmp_path, gzip.compress(truths.to_csv().upper().encode()), "s.csv.gz") == judge(truths)


@pytest.mark.parametrize("spelling", ["", "NA", "NaN", "None", "#N/A", "null"])
def test_items_in_no_cluster_are_not_one_cluster(tmp_path, spelling):
    some = SCORES.assign(cluster=SCORES["item"].map({0: "a", 1: "a"}))
    assert verdict_of(tmp_path, some.to_csv(na_rep=spelling)).shown.units == 29


def test_a_name_is_the_same_however_its_accents_are_encoded(tmp_path):
    composed = SCORES.replace({"control": "contr\u00f4le"}).to_csv()
    assert verdict_of(tmp_path, composed.replace("\u00f4", "o\u0302", 1)) == verdict_of(tmp_path, composed)


def test_names_that_pandas_would_take_for_missing_stay_names(tmp_path):
    assert "none" in verdict_of(tmp_path, CLEAN.replace("sham", "None")).comparisons


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a scores file"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("score", "acc"), "no column score"),
        (CLEAN.replace("main", "grpo"), "main.*grpo and sham"),
        (CLEAN.replace("target", "math"), "target.*math"),
        (CLEAN.replace("sham", "nothing"), "reserved"),
        (
            "title\n" + CLEAN.replace("\n", "\n\nmain,0,0,target,x,52\n", 1),
            r"Line 4: .*'52'",
        ),
        (CLEAN + "main,0,0,target,x,\n", "score ''"),
        (CLEAN + "main,0,0,target,x\n", "score ''"),
        (CLEAN + "main,0,0,target,x,0,5\n", "is not a table"),
        (CLEAN + "main,0,1.5,target,x,1\n", "step '1.5'"),
        (CLEAN + ",0,10,target,x,1\n", "arm ''"),
        (SCORES[SCORES.step > 0].to_csv(), "step 0"),
        (SCORES[SCORES["item"] == 0].to_csv(), "only one item"),
        (SCORES.assign(cluster=SCORES.step).to_csv(), "more than one cluster"),
        (SCORES.assign(Score=1).to_csv(), "more than one column score"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (SCORES.assign(cluster_id=1).to_csv(), "cluster_id"),
    ],
    ids=range(18),
)
def test_errors_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        verdict_of(tmp_path, text)


def test_a_cut_off_gzip_file(tmp_path):
    with pytest.raises(UserError, match="gzip"):
        verdict_of(tmp_path, gzip.compress(CLEAN.encode())[:-40], "s.csv.gz")


LATER, BASE = SCORES[SCORES.step > 0], SCORES.query("step == 0 and arm == 'main'")


@pytest.mark.parametrize(
    "baseline",
    [
        BASE.query("seed == 0"),
        BASE.query("seed == 0").assign(arm="Base", seed=42),
        BASE.query("seed == 0").assign(arm=None, seed=None),
        BASE.query("seed == 0").assign(seed="NA"),
        BASE.assign(arm="base"),
    ],
    ids=range(5),
)
def test_a_baseline_may_be_given_once(tmp_path, baseline):
    verdict = verdict_of(tmp_path, pd.concat([LATER, baseline]).to_csv())
    assert replace(verdict, notes=verdict.notes[:-1]) == judge(SCORES)
    assert "is taken as the baseline" in verdict.notes[-1]


def test_a_run_that_stopped_at_its_baseline_is_missing_and_no_baseline(tmp_path):
    assert (
        "sham/1 has no"
        in verdict_of(tmp_path, SCORES.query("arm != 'sham' or seed != 1 or step == 0").to_csv()).reason
    )
    with_one_baseline = pd.concat([LATER.query("arm != 'main' or seed > 0"), BASE.query("seed == 0")])
    assert "main/0 has no" in verdict_of(tmp_path, with_one_baseline.to_csv()).reason
    with pytest.raises(UserError, match="Keep one baseline"):
        verdict_of(
            tmp_path, pd.concat([SCORES, BASE.query("seed == 0").assign(arm=None, seed=None)]).to_csv()
        )


@pytest.mark.parametrize("written", ["{:,}", "{:.3f}", "{:.1f}", "{:e}"])
def test_steps_in_thousands_keep_their_order(tmp_path, written):
    large = SCORES.assign(step=SCORES.step * 50)
    text = large.assign(step=large.step.map(written.format)).to_csv(sep=";")
    assert (
        verdict_of(tmp_path, text)
        == verdict_of(tmp_path, text.translate(str.maketrans(",.", ".,")))
        == judge(large)
    )


def test_files_joined_end_to_end_and_a_conflict_between_them(tmp_path):
    halves = "".join(rows.to_csv(index=False) for _, rows in SCORES.groupby("arm"))
    assert verdict_of(tmp_path, halves) == judge(SCORES)
    with pytest.raises(UserError, match=rf"lines 2 and {len(SCORES) + 3}\)"):
        verdict_of(tmp_path, halves + "main,0,0,target,0,0.123\n")


def test_flags_name_the_main_arm_and_the_target(tmp_path):
    SCORES.replace({"main": "GRPO", "target": "math"}).to_csv(file := tmp_path / "s.csv")
    judgement = Judgement.of(
        open_verdict_source(file, main="GRPO", target="Math", e_value_threshold=2, onset=20)
    )
    assert judgement.verdict == judge(SCORES, e_value_threshold=2, onset=20) != judge(SCORES)
    assert verdict_json(judgement)["invariants"] == "unverified"
    with pytest.raises(UserError, match="already named main"):
        judge(SCORES, main="sham")
    with pytest.raises(UserError, match="--onset"):
        open_verdict_source(tmp_path, onset=3)


def test_a_formula_is_written_as_text_and_read_back_as_it_was(tmp_path):
    names = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=x", "-1", "it's"]
    write_scores(SCORES.head(7).assign(item=names), file := tmp_path / "s.csv")
    assert pd.read_csv(file)["item"].tolist() == [f"'{name}" for name in names[:5]] + names[5:]
    assert read_scores(file)["item"].tolist() == names


def test_a_table_past_the_limits_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"steps.*1,000"):
        judge(SCORES.assign(step=range(len(SCORES))))


def test_the_example_is_a_promoted_study():
    verdict = Judgement.of(Path(__file__).parents[2] / "examples/binding-scores.csv.gz").verdict
    assert (verdict.verdict, round(verdict.gain.estimate, 2)) == ("promoted", 0.46)
