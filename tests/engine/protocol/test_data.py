"""Converting the rows of a data file to items."""

import json

import pandas as pd
import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.protocol.drawing import draw_items
from shamrun.engine.protocol.task import Task
from shamrun.engine.tasks.items import Message
from shamrun.engine.tasks.overlap import overlapping_items

ROWS = pd.DataFrame(
    {
        "question": [f'Is {{answer}} "{k}", é;\n{{0}}?' for k in range(40)],
        "answer": range(40),
        "story": [f"s{k // 4}" for k in range(40)],
    }
)
JSONL = ROWS.to_json(orient="records", lines=True)


@pytest.fixture
def draw(tmp_path):
    def draw_from(data, name="d.jsonl", default_split="test", columns=False, **settings):
        if isinstance(data, list):
            data = "\n".join(map(json.dumps, data))
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        task = Task(**{"file": name, "prompt": "Q: {question}", "grader": "numeric"} | settings)
        task.fill_defaults(default_split)
        return draw_items(task, tmp_path, columns)

    return draw_from


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("d.jsonl", "\ufeff" + JSONL.replace("}\n", "}\r\n\r\n")),
        (
            "d.JSONL",
            ROWS.sample(frac=1, random_state=0).to_json(orient="records", lines=True, force_ascii=False),
        ),
        ("d.json", ROWS.to_json(orient="records", indent=2)),
        ("d.csv", ROWS.to_csv()),
        ("d.csv", "\ufeffMy items\n\n" + ROWS.to_csv(sep=";", index=False).replace("\n", "\r\n") + ";;\n"),
        ("d.tsv", ROWS.to_csv(sep="\t", index=False)),
        ("d.parquet", ROWS.to_parquet()),
    ],
    ids=range(7),
)
def test_every_way_of_saving_gives_the_same_items(draw, name, data):
    assert draw(data, name, columns=True, cluster="story") == draw(JSONL, columns=True, cluster="story")


def test_types_letter_case_and_padding_change_no_item(draw):
    other = ROWS.assign(answer=ROWS.answer * 1.0, question=ROWS.question + " ").rename(columns=str.title)
    assert draw(other.to_json(orient="records", lines=True)) == draw(other.to_csv(), "d.csv") == draw(JSONL)


def test_a_csv_file_gives_numbers_and_lists_and_keeps_how_they_were_written(draw):
    items = draw(
        "question,answer,price\na,22,2.50\nb,0.33333,\n", "d.csv", columns=True, prompt="{question}{price}"
    )
    columns = {item.text: (item.columns["answer"], item.columns["price"]) for item in items}
    assert columns == {"a2.50": (22, 2.5), "b": (0.33333, None)}
    chat = pd.DataFrame({"prompt": [[{"role": "user", "content": "it's?"}]], "answer": [2.7]})
    expected = draw(chat.to_json(orient="records", lines=True), prompt=None)
    assert draw(chat.to_csv(), "d.csv", prompt=None) == expected
    assert draw(chat.astype({"answer": "float32"}).to_parquet(), "d.parquet", prompt=None) == expected


def test_items_are_the_same_only_if_their_fields_and_answers_are(draw):
    def ask(prompt, answer):
        return draw([{"a": a, "b": b, "answer": answer(a, b)} for a, b in ((6, 11), (11, 6))], prompt=prompt)

    minus = ask("{a} minus {b}", lambda a, b: a - b)
    assert len({item.unit for item in minus}) == 2
    assert len(overlapping_items(ask("{b} from {a}", lambda a, b: a - b), minus)) == 2
    assert not overlapping_items(ask("{a} times {b}", lambda a, b: a * b), minus)


def test_rows_with_no_answer_can_be_left_out(draw):
    assert draw(JSONL + '{"question": "q", "answer": ""}', drop_unanswered=True) == draw(JSONL)


@pytest.mark.parametrize("grader", ["choice", "numeric"])
def test_a_file_in_which_no_row_has_an_answer_is_refused(draw, grader):
    with pytest.raises(UserError, match="answer is empty in every row"):
        draw('{"question": "q", "answer": ""}', drop_unanswered=True, grader=grader)


def test_accents_are_the_same_however_they_are_composed(draw):
    assert draw(ROWS.to_csv().replace("é", "e\u0301"), "d.csv") == draw(JSONL)


def test_braces_in_the_data_and_in_latex_stay_text(draw):
    (item,) = draw(JSONL.splitlines()[0], prompt=r"{question} \boxed{} {{answer}} {2}", system="Be {story}.")
    assert item.prompt == (
        Message(role="system", content="Be s0."),
        Message(role="user", content='Is {answer} "0", é;\n{0}? \\boxed{} {answer} {2}'),
    )
    assert draw(JSONL.splitlines()[0], prompt="question", chat=False)[0].prompt == ROWS.question[0]


def test_a_split_keeps_clusters_together_follows_its_seed_and_survives_new_rows(draw):
    def stories(data=JSONL, **settings):
        return {item.cluster for item in draw(data, holdout=0.5, cluster="story", **settings)}

    held_out = stories()
    assert (
        not held_out & stories(default_split="train") and len(held_out | stories(default_split="train")) == 10
    )
    assert held_out != stories(seed=1)
    assert stories(JSONL + '{"question": "new", "answer": 1, "story": "new"}') - {"new"} == held_out


def test_ids_survive_a_new_template_and_duplicates_make_one_cluster(draw):
    assert {item.id for item in draw(JSONL)} == {item.id for item in draw(JSONL, prompt="{question}!")}
    items = draw(JSONL + JSONL.splitlines()[0])
    assert (len({item.id for item in items}), len({item.unit for item in items})) == (41, 40)


def test_messages_and_answers_inside_a_text(draw):
    row = {"prompt": [{"role": "user", "content": "2 + 2?"}], "answer": "2 + 2 = 4\n#### 1,004"}
    (item,) = draw([row], prompt=None, answer_pattern="#### (.+)")
    assert (item.text, item.answers) == ("2 + 2?", ("1,004",))


@pytest.mark.parametrize("answers", [["a", "(C)"], ["x", "Z"], [0, 2], [1, 3]])
def test_options_are_lettered_however_the_answer_names_them(draw, answers):
    rows = [
        {"question": k, "o": {"text": ["x", "y", "z"]}, "answer": answer} for k, answer in enumerate(answers)
    ]
    items = sorted(
        draw(rows, prompt="{question}\n{choices}", choices="o.text", grader="choice"), key=lambda i: i.text
    )
    assert [item.answers for item in items] == [("A",), ("C",)]
    assert items[0].text == "0\nA. x\nB. y\nC. z"


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ("", {}, "no rows"),
        ("question,answer\n", {"name": "d.csv"}, "no rows"),
        (
            JSONL,
            {"prompt": "{qestion}"},
            r"line 1 .*qestion.* question, answer and story.* question\?",
        ),
        (ROWS.to_csv(index=False), {"name": "d.csv", "answer": "gold"}, "gold.* question"),
        (JSONL, {"prompt": r"{question} \boxed{answer}"}, r"\{answer\}.*\{\{answer\}\}"),
        (JSONL, {"prompt": "{{question}}"}, "no field.*single braces"),
        (JSONL + "{'question': 1}", {}, "line 41.* not JSON"),
        (JSONL + '{"question": "q", "answer": null}', {}, "line 41: answer .*drop_unanswered"),
        (JSONL + '{"question": "", "answer": 1}', {}, "line 41: question .*empty"),
        (JSONL + '{"question": "q", "answer": "3,5"}', {}, "line 41.*'3,5'"),
        (JSONL + '{"question": "\\ud83d", "answer": 1}', {}, r"line 41.*\\u escape"),
        ('question,answer\nq,"[1, 2]"', {"name": "d.csv"}, r"\[1, 2\].*JSON Lines"),
        (
            [{"question": "?", "o": ["x", "y"], "answer": "x"}],
            {"grader": "choice", "choices": "o"},
            r"line 1.*\{choices\}",
        ),
        (JSONL + '{"question": "q", "answer": 1, "answer": 2}', {}, "line 41.* twice"),
        (JSONL, {"id": "story"}, r"story 's\d'.*`id`"),
        (JSONL, {"answer_pattern": "####"}, "line 1: answer_pattern"),
        (JSONL.encode("utf-16"), {}, "UTF-8"),
        (JSONL, {"name": "d.parquet"}, r"d\.parquet.* Parquet"),
        (JSONL, {"name": "d.xlsx"}, r"\.jsonl"),
        ("question,answer\nhow much, then?,3", {"name": "d.csv"}, "line 2.* cells"),
        (
            [{"question": "q", "o": ["x", "y", "z"], "answer": 1}],
            {"grader": "choice", "choices": "o"},
            "from 0.*from 1",
        ),
        (
            [{"question": "q", "o": ["x", "y"], "answer": "w"}],
            {"grader": "choice", "choices": "o"},
            "line 1.*'w'",
        ),
        (
            [{"prompt": [{"role": "assistant", "content": "4"}], "answer": 4}],
            {"prompt": None},
            "line 1.*assistant",
        ),
    ],
    ids=range(23),
)
def test_an_error_in_the_data_names_its_place_and_cause(draw, data, settings, message):
    with pytest.raises(UserError, match=message):
        draw(data, **settings)
