import json
import math
import re

import pandas as pd
import pytest

from shamrun.engine import judge
from shamrun.engine.core.errors import UserError
from shamrun.engine.scores import inspect_logs
from shamrun.engine.scores.importer import ImportRequest, import_logs
from shamrun.engine.study.judgement import Judgement
from support.scores import made_up_scores

ONE_EVAL = {"arm": "main", "seed": 0, "step": 0, "outcome": "target"}
STAMP = "2026-01-02T03-04-05.678"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_import(tmp_path):
    def run(*patterns, fields=ONE_EVAL, ask=lambda *_: None, **options):
        summary = import_logs(
            ImportRequest([*map(str, patterns)], tmp_path / "out.csv", fields, **options), ask
        )
        rows = pd.read_csv(tmp_path / "out.csv", dtype={"item": str})
        assert [*rows.columns] == ["arm", "seed", "step", "outcome", "item", "score"]
        return dict(zip(rows["item"], rows.score, strict=True)), " ".join(summary.warnings)

    return run


def row(item, filter="none", **metrics):
    known = {"doc_id": item, "doc": {"q": "é\u2028"}, "doc_hash": f"d{item}", "prompt_hash": f"p{item}"}
    return known | {"filter": filter, "metrics": [*metrics], **metrics}


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in rows), "utf-8")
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


def write_archive(path, members, method=inspect_logs.zipfile.ZIP_ZSTANDARD):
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
def test_other_peoples_logs(outside, run_import, name, expected):
    if expected:
        assert run_import(outside / "reference" / "outside" / name)[0] == expected
    else:
        with pytest.raises(UserError, match="holds no scores"):
            run_import(outside / "reference" / "outside" / name)


def test_a_tree_of_logs_gives_the_verdict_of_its_scores(tmp_path, run_import):
    scores = made_up_scores(items=40, control={"items": 40}, steps=(0, 2, 10, 100))
    for (arm, seed, step, outcome), rows in scores.groupby(["arm", "seed", "step", "outcome"]):
        arm = "base" if step == 0 else {"main": "GRPO"}.get(arm, "sham_a")
        task = {"target": "gsm8k_cot", "control": "control"}[outcome]
        folder = tmp_path / f"r[1]/{arm}/seed{seed * (step > 0)}/step{step:03}/a__model"
        write_jsonl(
            folder / f"samples_{task}_{STAMP}.jsonl", (row(r.item, acc=r.score) for r in rows.itertuples())
        )
    pattern = "r[1]/{arm}/seed{seed}/step{step}/**/samples_{outcome}_*.jsonl"
    with pytest.raises(UserError, match=r" \*\*/ "):
        run_import(pattern.replace("**/", ""), fields={})
    run_import(pattern, fields={}, main="GRPO", target="gsm8k_cot")
    assert Judgement.of(tmp_path / "out.csv").verdict.gates == judge(scores.replace("sham", "sham_a")).gates
    write_jsonl(tmp_path / f"r[1]/GRPO/seed0/stepfinal/samples_control_{STAMP}.jsonl", [row(0, acc=1)])
    with pytest.raises(UserError, match=r"stepfinal.*\{step\}"):
        run_import(pattern, fields={})


def test_filters_and_metrics_are_asked_for_and_never_mixed(tmp_path, run_import):
    rows = [
        row(k, name, acc=value, ppl=31.0) for name, value in (("strict", 0), ("loose", 1)) for k in (0, 1)
    ]
    log = write_jsonl(tmp_path / "a.jsonl", rows)
    with pytest.raises(UserError, match=r"acc and ppl.*--metric"):
        run_import(log)
    with pytest.raises(UserError, match=r"strict and loose.*--filter"):
        run_import(log, metrics=["acc"])
    with pytest.raises(UserError, match=r"'31.0'.*0 to 1"):
        run_import(log, metrics=["ppl"], filters=["loose"])
    with pytest.raises(UserError, match="filter lose"):
        run_import(log, metrics=["acc"], filters=["lose"])
    assert run_import(log, ask=lambda _, choices: "acc" if "acc" in choices else "loose")[0] == {
        "0": 1,
        "1": 1,
    }
    with pytest.raises(UserError, match=r"strict.*loose.*--metric and --filter"):
        run_import(log, fields=ONE_EVAL | {"step": 5}, metrics=["acc"], filters=["strict"])


def test_an_older_log_names_neither_its_filters_nor_its_metrics(tmp_path, run_import):
    rows = [{"doc_id": k, "doc": {}, "resps": [], "acc": value} for value in (False, True) for k in (0, 1)]
    (tmp_path / "old.jsonl").write_text(json.dumps(rows, indent=2))
    with pytest.raises(UserError, match="number 1 and number 2"):
        run_import("old.jsonl")
    assert run_import("old.jsonl", filters=["number 2"])[0] == {"0": 1, "1": 1}


def test_imports_add_up_and_overwrite_only_with_replace(tmp_path, run_import):
    first, second = (write_jsonl(tmp_path / f"{k}.jsonl", [row(0, acc=k), row(1, acc=1)]) for k in (0, 1))
    run_import(first)
    run_import(first)
    run_import(second, fields=ONE_EVAL | {"step": 9})
    with pytest.raises(UserError, match=r"target of main/0 at step 0.*--replace"):
        run_import(second)
    assert pd.read_csv("out.csv").score.tolist() == [0, 1, 1, 1]
    run_import(second, replace=True)
    assert pd.read_csv("out.csv").score.tolist() == [1, 1, 1, 1]
    (tmp_path / "out.csv").write_text("my notes\n")
    with pytest.raises(UserError, match=r"out\.csv exists"):
        run_import(first, replace=True)
    assert (tmp_path / "out.csv").read_text() == "my notes\n"


def test_a_changed_prompt_is_refused_and_a_missing_item_is_named(tmp_path, run_import):
    run_import(write_jsonl(tmp_path / "a.jsonl", [row(k, acc=1) for k in range(3)]))
    changed = write_jsonl(
        tmp_path / "b.jsonl", [row(0, acc=1), row(1, acc=1) | {"prompt_hash": "with a template"}]
    )
    with pytest.raises(UserError, match=r"1 item \(1\).*--trust-items"):
        run_import(changed, fields=ONE_EVAL | {"step": 1})
    _, warnings = run_import(changed, fields=ONE_EVAL | {"step": 1}, trust_items=True)
    assert re.search(r"at step 1 .*1 item .*: 2\b", warnings)


def test_the_tasks_of_one_outcome_keep_their_items_apart_and_a_rerun_is_refused(tmp_path, run_import):
    for task, score in (("mmlu_law", 0), ("mmlu_art", 1)):
        write_jsonl(tmp_path / f"samples_{task}_{STAMP}.jsonl", [row(0, acc=score) | {"doc": task}])
    assert run_import("samples_*")[0] == {"mmlu_art/0": 1, "mmlu_law/0": 0}
    again = write_jsonl(
        tmp_path / f"new/samples_mmlu_law_{STAMP}.jsonl", [row(0, acc=1) | {"doc": "mmlu_law"}]
    )
    assert run_import(again, replace=True)[0] == {"mmlu_art/0": 1, "mmlu_law/0": 1}
    write_jsonl(tmp_path / "samples_mmlu_art_again.jsonl", [row(0, acc=0) | {"doc": "mmlu_art"}])
    with pytest.raises(UserError, match=r"mmlu_art_again.*target of main/0"):
        run_import("samples_*")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_archive_with_epochs_reruns_chunks_and_unscored_samples(tmp_path, run_import):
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
    scores, warnings = run_import(write_archive(tmp_path / "log.eval", members))
    assert scores == {"a": 0.75, "b": 0.5}
    assert "4 items: c, d, e and never run" in warnings


def test_a_scorer_with_several_values_and_a_name_like_a_formula(tmp_path, run_import):
    log = write_jsonl(
        tmp_path / "log.json",
        [header() | {"samples": [sample("=1+1", judge={"fair": "yes", "kind": "0.25"})]}],
    )
    assert run_import(log, metrics=["judge.kind"])[0] == {"'=1+1": 0.25}
    assert run_import(log, metrics=["judge.kind"], fields=ONE_EVAL | {"step": 1}) == ({"'=1+1": 0.25}, "")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no scores"),
        (json.dumps(row(0, acc=1)).encode() + b'\n{"doc_id": 1, "acc"', "line 2: .*not JSON"),
        (b'{"name": "something else"}', "is not a sample log"),
        (b"[" * 100_000, "too deep"),
        (b"PK\x03\x04 cut off", "Inspect log .*zip"),
        (json.dumps([row(0, acc=1), row(0, acc=0)]).encode(), "item 0 twice"),
        (json.dumps(row(0, bleu=[["a"], "b"])).encode(), "bleu.*0 to 1"),
        (json.dumps(header() | {"samples": [sample(1, m="maybe")]}).encode(), "'maybe'"),
    ],
    ids=range(8),
)
def test_a_file_that_is_not_a_log_is_refused_and_writes_nothing(tmp_path, run_import, data, message):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(UserError, match=message):
        run_import("log")
    assert not (tmp_path / "out.csv").exists()


def test_an_entry_past_the_limit_is_not_unpacked(tmp_path, run_import, monkeypatch):
    monkeypatch.setattr(inspect_logs, "MAX_MEMBER_BYTES", 1000)
    with pytest.raises(UserError, match="0 MB"):
        run_import(write_archive(tmp_path / "big.eval", [("header.json", " " * 2000)]))


@pytest.mark.parametrize(
    "change", [{"plan": {"config": {"max_tokens": 9}}}, {"plan": {"steps": [{"solver": "system_message"}]}}]
)
def test_other_settings_of_generation_are_refused(tmp_path, run_import, change):
    log = header() | {"samples": [sample(1, m="C")]}
    run_import(write_jsonl(tmp_path / "a.json", [log]))
    with pytest.raises(UserError, match="--trust-items"):
        run_import(write_jsonl(tmp_path / "b.json", [log | change]), fields=ONE_EVAL | {"step": 1})
