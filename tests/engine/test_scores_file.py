import gzip

import pytest

from shamrun.engine import judge
from shamrun.engine.errors import UserError
from shamrun.engine.judgement import Judgement
from support.scores import table

SCORES = table(items=30, control={"items": 30}).assign(score=lambda s: s.score * 0.75)
CLEAN = SCORES.to_csv(index=False)


def on(tmp_path, data, name="scores.csv"):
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
    assert on(tmp_path, text) == judge(SCORES)


def test_gzip_and_truth_values(tmp_path):
    truths = SCORES.assign(score=SCORES.score > 0)
    assert on(tmp_path, gzip.compress(truths.to_csv().upper().encode()), "s.csv.gz") == judge(truths)


@pytest.mark.parametrize("spelling", ["", "NA", "NaN", "None", "#N/A", "null"])
def test_items_in_no_cluster_are_not_one_cluster(tmp_path, spelling):
    some = SCORES.assign(cluster=SCORES["item"].map({0: "a", 1: "a"}))
    assert on(tmp_path, some.to_csv(na_rep=spelling)).gain.parts[0].count == 29


def test_names_that_pandas_would_take_for_missing_stay_names(tmp_path):
    assert "none" in on(tmp_path, CLEAN.replace("sham", "None")).comparisons


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a scores file"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("score", "acc"), "has no column score"),
        (CLEAN.replace("main", "grpo"), "No arm is named main; found grpo and sham"),
        (CLEAN.replace("target", "math"), "No outcome is named target"),
        (CLEAN.replace("sham", "nothing"), "reserved"),
        (
            "title\n" + CLEAN.replace("\n", "\n\nmain,0,0,target,x,52\n", 1),
            r"Line 4: the score '52' is outside 0\.\.1",
        ),
        (CLEAN + "main,0,0,target,x,\n", "the score '' is not a number"),
        (CLEAN + "main,0,0,target,x\n", "the score '' is not a number"),
        (CLEAN + "main,0,0,target,x,0,5\n", "is not a table"),
        (CLEAN + "main,0,1.5,target,x,1\n", "the step '1.5' is not a whole number"),
        (CLEAN + ",0,0,target,x,1\n", "the arm '' is empty"),
        (SCORES[SCORES.step > 0].to_csv(), "need step 0"),
        (SCORES[SCORES["item"] == 0].to_csv(), "only one item"),
        (SCORES.assign(cluster=SCORES.step).to_csv(), "more than one cluster"),
        (SCORES.assign(Score=1).to_csv(), "more than one column score"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (SCORES.assign(cluster_id=1).to_csv(), "a column cluster_id. Name it cluster"),
    ],
    ids=range(18),
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        on(tmp_path, text)


def test_a_cut_off_gzip_file(tmp_path):
    with pytest.raises(UserError, match="not a whole gzip file"):
        on(tmp_path, gzip.compress(CLEAN.encode())[:-40], "s.csv.gz")
