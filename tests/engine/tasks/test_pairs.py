import json
import re

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.tasks.annotated_prompts import PAIR_TASKS
from shamrun.engine.tasks.builtin import generate_items
from shamrun.engine.tasks.graders import grade_item, reasoning_and_answer
from shamrun.engine.tasks.items import Item
from shamrun.engine.tasks.pair_tasks import draw_pairs
from shamrun.engine.tasks.pairs import read_pairs

ONE = {"clean": "a é\u2028b", "corrupted": "a c", "answer": " x", "distractor": " y"}
TWO = ONE | {"clean": "d e"}


def jsonl(*rows):
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)


@pytest.mark.parametrize("task", PAIR_TASKS)
def test_pairs_are_distinct_repeatable_and_differ_in_one_word(task):
    pairs = draw_pairs(task, 60)
    assert len({pair.clean for pair in pairs}) == 60 and draw_pairs(task, 20) == pairs[:20]
    for pair in pairs:
        assert sum(a != b for a, b in zip(pair.clean.split(), pair.corrupted.split(), strict=True)) == 1
        assert pair.answer != pair.distractor


def test_the_answers_follow_from_the_prompts():
    for pair in draw_pairs("ioi", 100):
        assert [
            len(re.findall(rf"{name}\b", f" {pair.clean}")) for name in (pair.answer, pair.distractor)
        ] == [1, 2]
    for pair in draw_pairs("sva", 100):
        assert pair.clean.split()[-4].endswith("s") == (pair.answer in (" are", " were", " have"))
    training = {item.prompt for item in generate_items("binding", "train", 3000, 0)}
    for pair in draw_pairs("binding", 100):
        assert f"{pair.answer} has the {pair.clean.split()[-3]}." in pair.clean and pair.clean not in training


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + jsonl(ONE, TWO).replace("\n", "\r\n"),
        "\n" + jsonl(ONE) + "  \n" + jsonl(TWO).rstrip(),
        jsonl({key.title(): value for key, value in ONE.items()}, TWO | {"note": 1}),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text):
    (tmp_path / "p").write_text(text, newline="")
    assert [pair.model_dump(include=set(ONE)) for pair in read_pairs(tmp_path / "p")] == [ONE, TWO]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (jsonl(ONE), "2 to 5,000"),
        (jsonl(ONE) + "{'clean': 1}", "line 2: .*not JSON"),
        (jsonl(ONE) + "[" * 100_000, "line 2: .*not JSON"),
        (jsonl(ONE) + json.dumps(TWO | {"template": "\ud800"}), r"line 2: .*\\u"),
        (jsonl(ONE, [1]), "line 2: .*not a JSON object"),
        (jsonl(ONE, {"clean": "a"}), 'line 2: [^{]*"corrupted"'),
        (jsonl(ONE, TWO | {"answer": ""}), 'line 2: "answer"'),
        (jsonl(ONE, TWO | {"clean": "a c"}), "line 2: .*prompts"),
        (jsonl(ONE, TWO | {"answer": " y"}), "line 2: .*answer and the distractor"),
        (jsonl(ONE, TWO, ONE), "line 3: .*line 1"),
        (jsonl(ONE, TWO | {"Answer": " z"}), "line 2: .*twice"),
    ],
)
def test_an_error_names_its_line(tmp_path, text, message):
    (tmp_path / "p").write_text(text)
    with pytest.raises(UserError, match=message):
        read_pairs(tmp_path / "p")


def test_the_last_word_is_graded_after_reasoning():
    first = Item(id="a", prompt="", answers=("Tom",), choices=("Tom", "Mary"))
    last = first.model_copy(update={"grader": "last_word"})
    completion = " Mary has the cup, so Tom."
    assert [grade_item(first, completion, True).status, grade_item(last, completion, True).status] == [
        "wrong",
        "right",
    ]
    assert grade_item(last, completion, False).status == "cut_off"
    assert reasoning_and_answer(last, completion) == (" Mary has the cup, so ", "Tom")
    assert reasoning_and_answer(first, completion) is reasoning_and_answer(last, "\n**Tom") is None
