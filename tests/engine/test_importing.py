import json
import math

import pandas as pd
import pytest

from shamrun.engine import judge
from shamrun.engine.core.errors import UserError
from shamrun.engine.scores import inspect_logs
from shamrun.engine.scores.importer import Request, import_logs
from shamrun.engine.study.judgement import Judgement
from support.scores import table

ONE = {"arm": "main", "seed": 0, "step": 0, "outcome": "target"}
STAMP = "2026-01-02T03-04-05.678"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def imported(tmp_path):
    def run(*patterns, fields=ONE, ask=lambda *_: None, **options):
        done = import_logs(Request([*map(str, patterns)], tmp_path / "out.csv", fields, **options), ask)
        rows = pd.read_csv(tmp_path / "out.csv", dtype={"item": str})
        assert [*rows.columns] == ["arm", "seed", "step", "outcome", "item", "score"]
        return dict(zip(rows["item"], rows.score, strict=True)), " ".join(done.warnings)

    return run


def row(item, filter="none", **metrics):
    known = {"doc_id": item, "doc": {"q": "é\u2028"}, "doc_hash": f"d{item}", "prompt_hash": f"p{item}"}
    return known | {"filter": filter, "metrics": [*metrics], **metrics}


def lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in rows), "utf-8")
    return path


def header(epochs=1, ids=()):
    return {
        "status": "success",
        "eval": {"task": "t", "config": {"epochs": epochs}, "dataset": {"sample_ids": ids}},
    }


def sample(item, epoch=1, **scores):
    asked = [{"id": f"new for each run {epoch}", "role": "user", "content": f"q{item}"}]
    return {
        "id": item,
        "epoch": epoch,
        "input": asked,
        "scores": {k: {"value": v} for k, v in scores.items()},
    }


def archive(path, members, method=inspect_logs.zipfile.ZIP_ZSTANDARD):
    with inspect_logs.zipfile.ZipFile(path, "w", method) as file:
        for name, value in members:
            file.writestr(name, json.dumps(value))
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lm_eval/samples*13-31-53*", {"16": 1, "17": 0, "18": 0}),
        ("lm_eval/samples*13-42-42*", {"16": 1, "17": 0, "18": 1}),
        ("inspect/*popularity.json", {"1": 1, "2": 1, "3": 0}),
        ("inspect/log_formats.json", {"1": 0}),
        ("inspect/log_formats.eval", {"1": 0}),
        ("lm_eval/results*13-31-53*", None),
        ("lm_eval/results*13-42-42*", None),
        ("inspect/*no-samples.json", None),
        ("inspect/2025*.eval", None),
    ],
)
def test_other_peoples_logs(outside, imported, name, expected):
    if expected:
        assert imported(outside / "reference" / "outside" / name)[0] == expected
    else:
        with pytest.raises(UserError, match="holds no scores"):
            imported(outside / "reference" / "outside" / name)


def test_a_tree_of_logs_gives_the_verdict_of_its_scores(tmp_path, imported):
    scores = table(items=40, control={"items": 40}, steps=(0, 2, 10, 100))
    for (arm, seed, step, outcome), rows in scores.groupby(["arm", "seed", "step", "outcome"]):
        arm = "base" if step == 0 else {"main": "GRPO"}.get(arm, "sham_a")
        task = {"target": "gsm8k_cot", "control": "control"}[outcome]
        folder = tmp_path / f"r[1]/{arm}/seed{seed * (step > 0)}/step{step:03}/a__model"
        lines(folder / f"samples_{task}_{STAMP}.jsonl", (row(r.item, acc=r.score) for r in rows.itertuples()))
    pattern = "r[1]/{arm}/seed{seed}/step{step}/**/samples_{outcome}_*.jsonl"
    with pytest.raises(UserError, match=r"put \*\*/ before"):
        imported(pattern.replace("**/", ""), fields={})
    imported(pattern, fields={}, main="GRPO", target="gsm8k_cot")
    assert Judgement.of(tmp_path / "out.csv").verdict.gates == judge(scores.replace("sham", "sham_a")).gates
    lines(tmp_path / f"r[1]/GRPO/seed0/stepfinal/samples_control_{STAMP}.jsonl", [row(0, acc=1)])
    with pytest.raises(UserError, match=r"stepfinal.* must be whole numbers"):
        imported(pattern, fields={})


def test_filters_and_metrics_are_asked_for_and_never_mixed(tmp_path, imported):
    rows = [
        row(k, name, acc=value, ppl=31.0) for name, value in (("strict", 0), ("loose", 1)) for k in (0, 1)
    ]
    log = lines(tmp_path / "a.jsonl", rows)
    with pytest.raises(UserError, match=r"more than one metric: acc and ppl.*--metric"):
        imported(log)
    with pytest.raises(UserError, match="more than one filter: strict and loose"):
        imported(log, metrics=["acc"])
    with pytest.raises(UserError, match=r"'31.0', and a score is one number from 0 to 1"):
        imported(log, metrics=["ppl"], filters=["loose"])
    with pytest.raises(UserError, match="No log has the filter lose"):
        imported(log, metrics=["acc"], filters=["lose"])
    assert imported(log, ask=lambda _, choices: "acc" if "acc" in choices else "loose")[0] == {"0": 1, "1": 1}
    with pytest.raises(UserError, match="One outcome has one measure"):
        imported(log, fields=ONE | {"step": 5}, metrics=["acc"], filters=["strict"])


def test_an_older_log_names_neither_its_filters_nor_its_metrics(tmp_path, imported):
    rows = [{"doc_id": k, "doc": {}, "resps": [], "acc": value} for value in (False, True) for k in (0, 1)]
    (tmp_path / "old.jsonl").write_text(json.dumps(rows, indent=2))
    with pytest.raises(UserError, match="number 1 and number 2"):
        imported("old.jsonl")
    assert imported("old.jsonl", filters=["number 2"])[0] == {"0": 1, "1": 1}


def test_imports_add_up_and_nothing_is_written_over_unasked(tmp_path, imported):
    first, second = (lines(tmp_path / f"{k}.jsonl", [row(0, acc=k), row(1, acc=1)]) for k in (0, 1))
    imported(first)
    imported(first)
    imported(second, fields=ONE | {"step": 9})
    with pytest.raises(UserError, match="already has other scores for target of main/0 at step 0"):
        imported(second)
    assert pd.read_csv("out.csv").score.tolist() == [0, 1, 1, 1]
    imported(second, replace=True)
    assert pd.read_csv("out.csv").score.tolist() == [1, 1, 1, 1]
    (tmp_path / "out.csv").write_text(mine := "my notes\n")
    with pytest.raises(UserError, match="left alone"):
        imported(first, replace=True)
    assert (tmp_path / "out.csv").read_text() == mine


def test_a_changed_prompt_is_refused_and_a_missing_item_is_named(tmp_path, imported):
    imported(lines(tmp_path / "a.jsonl", [row(k, acc=1) for k in range(3)]))
    changed = lines(tmp_path / "b.jsonl", [row(0, acc=1), row(1, acc=1) | {"prompt_hash": "with a template"}])
    with pytest.raises(UserError, match=r"asks 1 item \(1\) in other words"):
        imported(changed, fields=ONE | {"step": 1})
    assert (
        "at step 1 lacks 1 item that other evals have: 2"
        in imported(changed, fields=ONE | {"step": 1}, trust_items=True)[1]
    )


def test_the_tasks_of_one_outcome_keep_their_items_apart_and_a_rerun_is_refused(tmp_path, imported):
    for task, score in (("mmlu_law", 0), ("mmlu_art", 1)):
        lines(tmp_path / f"samples_{task}_{STAMP}.jsonl", [row(0, acc=score) | {"doc": task}])
    assert imported("samples_*")[0] == {"mmlu_art/0": 1, "mmlu_law/0": 0}
    again = lines(tmp_path / f"new/samples_mmlu_law_{STAMP}.jsonl", [row(0, acc=1) | {"doc": "mmlu_law"}])
    assert imported(again, replace=True)[0] == {"mmlu_art/0": 1, "mmlu_law/0": 1}
    lines(tmp_path / "samples_mmlu_art_again.jsonl", [row(0, acc=0) | {"doc": "mmlu_art"}])
    with pytest.raises(UserError, match="are both target of main/0"):
        imported("samples_*")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_archive_with_epochs_reruns_chunks_and_unscored_samples(tmp_path, imported):
    members = [
        ("header.json", header(2, ["a", "b", "c", "d", "e", "never run"])),
        ("samples/a_epoch_1.json", sample("a", m="I")),
        ("samples/a_epoch_1.json", sample("a", m="C")),
        ("samples/a_epoch_2.json", sample("a", 2, m="P")),
        ("samples/b_epoch_1/sample.json", sample("b", m="N")),
        ("samples/b_epoch_1/events/0.json", []),
        ("samples/b_epoch_2.json", sample("b", 2, m=True)),
        ("samples/c_epoch_1.json", sample("c", m="C")),
        ("samples/c_epoch_2.json", sample("c", 2) | {"error": {"message": "timeout"}}),
        ("samples/d_epoch_1.json", sample("d", m="C")),
        ("samples/d_epoch_2.json", sample("d", 2, m=math.nan)),
        *(
            (f"samples/e_epoch_{k}.json", sample("e", k, m="C") | {"invalidation": {"reason": "x"}})
            for k in (1, 2)
        ),
    ]
    scores, warnings = imported(archive(tmp_path / "log.eval", members))
    assert scores == {"a": 0.75, "b": 0.5}
    assert "4 items: c, d, e and never run" in warnings


def test_a_scorer_with_several_values_and_a_name_like_a_formula(tmp_path, imported):
    log = lines(
        tmp_path / "log.json",
        [header() | {"samples": [sample("=1+1", judge={"fair": "yes", "kind": "0.25"})]}],
    )
    assert imported(log, metrics=["judge.kind"])[0] == {"'=1+1": 0.25}
    assert imported(log, metrics=["judge.kind"], fields=ONE | {"step": 1}) == ({"'=1+1": 0.25}, "")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no scores"),
        (json.dumps(row(0, acc=1)).encode() + b'\n{"doc_id": 1, "acc"', "line 2: this is not JSON"),
        (b'{"name": "something else"}', "is not a sample log"),
        (b"[" * 100_000, "too deep"),
        (b"PK\x03\x04 cut off", "not a whole Inspect log"),
        (json.dumps([row(0, acc=1), row(0, acc=0)]).encode(), "scores item 0 twice"),
        (json.dumps(row(0, bleu=[["a"], "b"])).encode(), "one number from 0 to 1"),
        (json.dumps(header() | {"samples": [sample(1, m="maybe")]}).encode(), "'maybe'"),
    ],
    ids=range(8),
)
def test_what_is_no_log_is_refused_and_writes_nothing(tmp_path, imported, data, message):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(UserError, match=message):
        imported("log")
    assert not (tmp_path / "out.csv").exists()


def test_an_entry_past_the_limit_is_not_unpacked(tmp_path, imported, monkeypatch):
    monkeypatch.setattr(inspect_logs, "MOST_MEMBER_BYTES", 1000)
    with pytest.raises(UserError, match="the limit for one"):
        imported(archive(tmp_path / "big.eval", [("header.json", " " * 2000)]))


@pytest.mark.parametrize(
    "change", [{"plan": {"config": {"max_tokens": 9}}}, {"plan": {"steps": [{"solver": "system_message"}]}}]
)
def test_other_settings_of_generation_are_refused(tmp_path, imported, change):
    log = header() | {"samples": [sample(1, m="C")]}
    imported(lines(tmp_path / "a.json", [log]))
    with pytest.raises(UserError, match="other answers or settings"):
        imported(lines(tmp_path / "b.json", [log | change]), fields=ONE | {"step": 1})
