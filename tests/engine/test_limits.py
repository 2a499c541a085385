"""Every input is refused past the limits that docs/limits.md states. Large files here are sparse."""

import json
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from shamrun.engine.circuits.scrubbing.loading import find_hypothesis
from shamrun.engine.core.errors import UserError
from shamrun.engine.protocol import reading
from shamrun.engine.protocol.code import read_source_files
from shamrun.engine.protocol.document import read_yaml_document
from shamrun.engine.scores.log_reading import read_log
from shamrun.engine.scores.scores_file import read_scores
from shamrun.engine.tasks import datafiles, dataset_rows
from shamrun.engine.tasks.pairs import read_pairs
from support import scores
from support.commands import SHAMRUN

READERS = {
    "protocol.yaml": reading.read_protocol,
    "hypothesis.yaml": lambda path: find_hypothesis(str(path), None),
    "items.jsonl": lambda path: datafiles.read_dataset_rows(path, []),
    "pairs.jsonl": read_pairs,
    "samples.jsonl": read_log,
    "scores.csv": read_scores,
    "rewards.py": read_source_files,
}
NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{k}: &a{k} [{f'*a{k - 1}, ' * 9}x]\n" for k in range(1, 12))
NESTED_MERGES = "a0: &a0 {x: y}\n" + "".join(
    f"a{k}: &a{k} {{<<: [{f'*a{k - 1}, ' * 9}]}}\n" for k in range(1, 12)
)
REPEATED_LONG_TEXT = f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 5000}]"


def error_message(folder, name, text):
    (folder / name).write_text(text)
    with pytest.raises(UserError) as caught:
        READERS[name](folder / name)
    return str(caught.value)


@pytest.mark.parametrize("name", READERS)
def test_a_huge_file_is_refused_without_being_read(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(200 * 1024**3)
    with pytest.raises(UserError, match=r"\blimit\b|\b1 MB"):
        READERS[name](tmp_path / name)


@pytest.mark.parametrize("name", ["protocol.yaml", "hypothesis.yaml"])
@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (NESTED_ALIASES, "10,000 values"),
        (NESTED_MERGES, "10,000 values"),
        (REPEATED_LONG_TEXT, "200,000 characters"),
        ("a: &a [*a]", "16 levels"),
        ("a: &a {<<: *a}", "16 levels"),
        ("a: " + "[" * 20 + "]" * 20, "16 levels"),
        ("a: " + "[" * 5000, "16 levels"),
    ],
    ids=range(7),
)
def test_yaml_with_too_many_aliases_or_levels_is_refused(tmp_path, name, text, limit):
    assert limit in error_message(tmp_path, name, text)


def test_a_section_can_take_the_keys_of_another():
    data = read_yaml_document("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}", "").data
    assert data["b"] == {"x": "1", "y": "3"}


@pytest.mark.parametrize("name", ["items.jsonl", "pairs.jsonl", "samples.jsonl"])
@pytest.mark.parametrize("value", ["[" * 100_000, "9" * 5000], ids=["deep", "long"])
def test_json_that_python_cannot_parse_is_refused(tmp_path, name, value):
    assert "too deep" in error_message(tmp_path, name, f'{{"a": {value}}}\n' * 2)


def test_a_row_nests_up_to_100_levels(tmp_path):
    assert "100 levels" in error_message(tmp_path, "items.jsonl", '{"a": ' + "[" * 100 + "]" * 100 + "}")
    (path := tmp_path / "items.jsonl").write_text('{"a": ' + "[" * 99 + "]" * 99 + "}")
    assert json.dumps(datafiles.read_dataset_rows(path, [])[0].columns) == path.read_text()


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_rows_are_counted_and_parquet_by_its_unpacked_size(tmp_path, monkeypatch, kind):
    table, path = pd.DataFrame({"a": [f"{'x' * 1000}{k}" for k in range(100)]}), tmp_path / f"d.{kind}"
    write = {"jsonl": lambda to: table.to_json(to, orient="records", lines=True), "csv": table.to_csv}
    write.get(kind, table.to_parquet)(path)
    monkeypatch.setattr(dataset_rows, "MAX_ROWS", 99)
    with pytest.raises(UserError, match="99 rows"):
        datafiles.read_dataset_rows(path, ["a"])
    monkeypatch.setattr(dataset_rows, "MAX_ROWS", 100)
    monkeypatch.setattr(dataset_rows, "MAX_BYTES", 50_000)
    with pytest.raises(UserError, match=r"\d GB"):
        datafiles.read_dataset_rows(path, ["a"])


def long_text(rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, dtype="int32"), ["x" * 1024**2])


@pytest.mark.parametrize(
    "column",
    [
        long_text(8192),
        pa.ListArray.from_arrays([0, 8192], long_text(8192)),
        pa.table({"a": long_text(8192)}).to_struct_array(),
    ],
    ids=["texts", "a list", "objects"],
)
@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_a_small_table_that_unpacks_to_8_gb_is_refused(tmp_path, column, kind):
    table, path = pa.table({"a": column}), tmp_path / f"d.{kind}"
    if kind == "parquet":
        parquet.write_table(table, path, store_schema=False, dictionary_pagesize_limit=2**22)
    else:
        feather.write_feather(table, path)
    assert path.stat().st_size < 1024**2
    with pytest.raises(UserError, match=r"\b2 GB"):
        datafiles.read_dataset_rows(path, ["a"])


@pytest.mark.parametrize("name", ["scores.csv", "scores.csv.gz"])
def test_a_small_scores_file_is_judged_in_2_gb_of_address_space(tmp_path, name):
    scores.made_up_scores().to_csv(path := tmp_path / name, index=False)
    command = ["bash", "-c", 'ulimit -v 2000000 && exec "$@"', "bash", SHAMRUN, "verdict", path]
    assert "Verdict: promoted" in subprocess.run(command, capture_output=True, text=True).stdout
