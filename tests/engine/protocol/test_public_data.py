"""Rows in the shapes that public datasets have, and the prompts that they must give."""

import gzip
import json

import datasets
import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.protocol.drawing import draw_items
from shamrun.engine.protocol.task import Task
from shamrun.engine.tasks.graders import grade_item
from shamrun.engine.tasks.items import Item
from shamrun.engine.tasks.overlap import near_duplicates, overlapping_items
from support import custom_studies

ROWS = [{"question": f"What is {k} + 1?", "answer": str(k + 1)} for k in range(6)]
LINES = "\n".join(map(json.dumps, ROWS))
TABLE = "".join(f"{row['question']},{row['answer']}\n" for row in ROWS)


@pytest.fixture
def draw(tmp_path):
    def draw_from(data, name="d.jsonl", default_split="test", **settings):
        if isinstance(data, list):
            data = "\n".join(map(json.dumps, data))
        if data is not None:
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        task = Task(**{"file": name, "prompt": "{question}", "grader": "numeric"} | settings)
        task.fill_defaults(default_split)
        return draw_items(task, tmp_path, with_columns=True, default_split=default_split)

    return draw_from


def messages_of(item):
    return [(message.role, message.content) for message in item.prompt]


def without_columns(items):
    return [(item.id, item.prompt, item.answers) for item in items]


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [
        ("d.jsonl.gz", gzip.compress(LINES.encode()), {}),
        ("d.csv.gz", gzip.compress(f"question,answer\n{TABLE}".encode()), {}),
        ("d.json", json.dumps({"name": "sums", "tags": ["a"], "rows": ROWS}), {}),
        ("d.json", json.dumps({"train": ROWS[:2], "test": ROWS}), {}),
        ("d.csv", TABLE, {"columns": ["question", "answer"]}),
    ],
    ids=range(5),
)
def test_gzipped_nested_and_headerless_files_give_the_same_items(draw, name, data, settings):
    assert without_columns(draw(data, name, **settings)) == without_columns(draw(ROWS))


def test_folders_and_arrow_files_from_save_to_disk(draw, tmp_path):
    dataset = datasets.Dataset.from_list(ROWS)
    dataset.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.DatasetDict(train=dataset.select([0, 1]), test=dataset).save_to_disk(tmp_path / "both")
    arrow = "both/test/data-00000-of-00001.arrow"
    assert draw(None, "one") == draw(None, "both") == draw(None, arrow) == draw(ROWS)
    assert len(draw(None, "both", default_split="train")) == len(draw(None, "both", split="train")) == 2


def test_a_missing_header_is_named(draw):
    with pytest.raises(UserError, match=r"(?s)no header.*columns"):
        draw(TABLE, "d.csv")


def test_an_empty_file_with_named_columns_has_no_rows(draw):
    with pytest.raises(UserError, match="no rows"):
        draw("", "d.csv", columns=["question", "answer"])


def test_a_damaged_archive_is_named(draw):
    with pytest.raises(UserError, match=r"d\.jsonl\.gz"):
        draw(gzip.compress(LINES.encode())[:-20], "d.jsonl.gz")


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        (["11", "12"], "B"),
        ([{"label": "A", "text": "11"}, {"label": "B", "text": "12"}], "B"),
        ({"text": ["11", "12"], "label": ["A", "B"]}, "B"),
        ({"text": ["11", "12"], "label": ["1", "2"]}, "2"),
        ({"A": "11", "B": "12"}, "B"),
        (["A) 11", "B) 12"], "B"),
        (["(a) 11", "(b) 12"], "b"),
        (["A. 11", "B. 12"], "B"),
    ],
    ids=range(8),
)
def test_options_are_lettered_once_however_they_are_stored(draw, options, answer):
    other_row = {"question": "Other?", "options": {"text": ["x", "y"], "label": ["A", "B"]}, "answer": "A"}
    rows = [{"question": "Six twos?", "options": options, "answer": answer}, other_row]
    items = draw(rows, prompt="{question}\n{choices}", choices="options", grader="choice", chat=False)
    assert {(item.prompt, *item.answers) for item in items} == {
        ("Six twos?\nA. 11\nB. 12", "B"),
        ("Other?\nA. x\nB. y", "A"),
    }


def test_options_with_no_question_are_refused(draw):
    rows = [{"question": text, "options": ["x", "y"], "answer": "A"} for text in ("Which?", "")]
    with pytest.raises(UserError, match=r"line 2: question .*empty"):
        draw(rows, prompt="{question}\n{choices}", choices="options", grader="choice")


def conversations(*later_messages):
    system = {"role": "system", "content": "Be brief."}
    return [
        {
            "prompt": [system, {"role": "user", "content": row["question"]}, *later_messages],
            "answer": row["answer"],
        }
        for row in ROWS
    ]


def item_of_first_row(items):
    return next(item for item in items if item.answers == ("1",))


def test_the_template_goes_around_the_last_message_of_the_user(draw):
    item = item_of_first_row(draw(conversations(), prompt="{prompt} Box it."))
    assert messages_of(item) == [("system", "Be brief."), ("user", "What is 0 + 1? Box it.")]


def test_a_base_model_reads_the_text_of_the_messages(draw):
    assert (
        item_of_first_row(draw(conversations(), prompt="{prompt}", chat=False)).prompt
        == "Be brief.\n\nWhat is 0 + 1?"
    )


def test_a_prefilled_turn_stays_last_and_may_not_hold_the_answer(draw):
    item = item_of_first_row(
        draw(conversations({"role": "assistant", "content": "Let me see."}), prompt="{prompt} Box it.")
    )
    assert messages_of(item)[1:] == [("user", "What is 0 + 1? Box it."), ("assistant", "Let me see.")]
    solved = [
        row | {"prompt": [*row["prompt"], {"role": "assistant", "content": f"It is {row['answer']}."}]}
        for row in conversations()
    ]
    with pytest.raises(UserError, match=r"line 1.*assistant"):
        draw(solved, prompt="{prompt}")


def test_a_list_or_an_object_is_json_only_when_without_columns(draw):
    rows = [row | {"nums": [3, 4], "hints": ["a", "b"], "meta": {"k": 1}} for row in ROWS]
    prompt = "{question} {nums} {hints:lines} {meta:json}"
    assert (
        item_of_first_row(draw(rows, prompt=prompt, chat=False)).prompt == 'What is 0 + 1? 3, 4 a\nb {"k": 1}'
    )
    for field in ("hints", "meta"):
        with pytest.raises(UserError, match=rf"\{{{field}:lines\}}"):
            draw(rows, prompt=f"{{question}} {{{field}}}")


def test_worked_solutions_need_a_pattern_and_functions_get_what_it_found(draw):
    rows = [
        row | {"answer": f"We add one to the number that is given.\n#### {row['answer']}"} for row in ROWS
    ]
    with pytest.raises(UserError, match="answer_pattern"):
        draw(rows, grader="boxed")
    item = item_of_first_row(draw(rows, grader="boxed", answer_pattern="#### (.+)"))
    assert (item.columns["answer"], item.columns["uncut_answer"]) == ("1", rows[0]["answer"])


def test_a_small_json_number_keeps_its_value(draw):
    items = draw([{"question": "a", "answer": 0.000028}, {"question": "b", "answer": 1}], grader="boxed")
    assert sorted(grade_item(item, r"\boxed{0.000028}", True).score for item in items) == [0, 1]


def test_every_problem_is_reported_in_one_pass(draw):
    rows = [*ROWS, {"question": "", "answer": "1"}, {"question": "Why?", "answer": ""}]
    with pytest.raises(UserError) as raised:
        draw(rows)
    assert "line 7" in str(raised.value) and "line 8" in str(raised.value)


def items_with_prompts(*texts):
    return [Item(id=str(k), prompt=text, answers=("1",), grader="numeric") for k, text in enumerate(texts)]


def test_overlap_ignores_punctuation_but_not_arithmetic():
    trained = items_with_prompts("Tom's cat has 3 toys, doesn't it?", "What is 3 + 4?", "Is 1.5 more?")
    tested = items_with_prompts("tom\u2019s cat has 3 toys -- doesnt it", "What is 3 - 4?", "Is 15 more?")
    assert overlapping_items(tested, trained) == tested[:1]


STORY = "Ann bakes {} loaves on each day of the week and sells half of them at the market near her home. "


def test_a_prompt_with_one_number_changed_is_a_near_duplicate():
    trained = items_with_prompts(
        STORY.format(8), "A train leaves at noon and goes north for two hours. How far is it?"
    )
    tested = items_with_prompts(
        "How many legs do three spiders and two ants have between them?", STORY.format(6)
    )
    assert near_duplicates(tested, trained) == [(tested[1], trained[0])]


def test_near_duplicates_are_a_warning_before_the_freeze(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    folder = tmp_path / "study"
    folder.mkdir()
    for name, number in (("train", 8), ("test", 6)):
        others = [{"question": f"{name} {k}?", "answer": k} for k in range(30)]
        rows = [{"question": STORY.format(number), "answer": number}, *others]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {"prompt": "{question}", "grader": "numeric"}
    outcomes = [
        {"id": "target", "task": task | {"file": "test.jsonl"}},
        {"id": "control", "task": {"builtin": "antonyms"}},
    ]
    edits = custom_studies.SMALL | {"training.task": task | {"file": "train.jsonl"}, "outcomes": outcomes}
    (warning,) = custom_studies.create(folder, "..", edits=edits).propose().warnings
    assert "bakes 6" in warning and "bakes 8" in warning
