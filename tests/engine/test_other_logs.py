"""Importing lighteval's details and verl's validation dumps."""

import json

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from shamrun.engine.core.errors import UserError
from shamrun.engine.scores.importer import ImportRequest, import_logs

FIELDS = {"arm": "main", "seed": 0, "outcome": "target"}


def imported(path, pattern, **options):
    request = ImportRequest([str(path / pattern)], path / "scores.csv", FIELDS, **options)
    import_logs(request, lambda *_: None)
    return pd.read_csv(path / "scores.csv").groupby("step").score.apply(sorted).to_dict()


def nested_row(number, score, prompt):
    doc = {"query": f"q{number}", "choices": ["4"], "gold_index": 0, "id": str(number), "task_name": "gsm8k"}
    return {"doc": doc, "metric": {"em": score}, "model_response": {"input": prompt, "text": ["4"]}}


def flat_row(number, score, prompt):
    metrics = f"{{'em': np.float64({score})}}"
    return {"example": f"q{number}", "full_prompt": prompt, "gold": "['4']", "metrics": metrics}


@pytest.mark.parametrize("row", [nested_row, flat_row])
def test_lighteval_details_are_paired_and_a_changed_prompt_is_refused(tmp_path, row):
    def save(step, scores, prompt):
        (tmp_path / str(step)).mkdir()
        table = pa.Table.from_pylist([row(number, score, prompt) for number, score in enumerate(scores)])
        write_table(table, tmp_path / str(step) / "details_gsm8k|0_2026-01-05T10-00-00.1.parquet")

    save(0, [0.0, 1.0], "Q:")
    save(10, [1.0, 1.0], "Q:")
    assert imported(tmp_path, "{step}/details_*.parquet") == {0: [0, 1], 10: [1, 1]}
    save(20, [1.0, 1.0], "Think. Q:")
    with pytest.raises(UserError, match="changed prompt"):
        imported(tmp_path, "{step}/details_*.parquet")


def test_verl_answers_to_one_prompt_are_samples_of_one_item(tmp_path):
    for step, right in ((0, [0, 0, 1, 0]), (10, [1, 1, 1, 0])):
        rows = [
            {"input": prompt, "output": "4", "gts": 4, "score": 2 * acc - 1, "step": step, "acc": bool(acc)}
            for prompt, acc in zip("aabb", right, strict=True)
        ]
        (tmp_path / f"{step}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    with pytest.raises(UserError, match="score and acc"):
        imported(tmp_path, "{step}.jsonl")
    assert imported(tmp_path, "{step}.jsonl", metrics=["acc"]) == {0: [0, 0.5], 10: [0.5, 1]}
