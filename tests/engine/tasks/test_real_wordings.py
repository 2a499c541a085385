"""Wordings that real models and datasets use. The statuses here and in grading.jsonl are model-labelled."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shamrun.engine import grade
from shamrun.engine.core.errors import UserError
from shamrun.engine.tasks.graders import grade_item
from shamrun.engine.tasks.items import Item, Message

CASES = [*map(json.loads, Path(__file__).with_name("grading.jsonl").read_text("utf-8").splitlines())]
COLOURS = ["red", "green", "blue", "grey"]
TEN = [f"item {k}" for k in range(10)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_each_kind_of_mistake(case):
    result = grade(case["grader"], case["completion"], case["answer"], case.get("choices"))
    assert (result.status, result.score) == (case["want"], float(case["want"] == "right"))


@pytest.mark.parametrize(
    ("content", "reference"),
    [
        (r"6.02 \cdot 10^{23}", "6.02e23"),
        ("6.02E+23", r"6.02\times10^{23}"),
        ("4.5 \u00d7 10⁻³³", "4.5e-33"),
        (r"1.6 \times 10^{-19} \text{ C}", "1.6e-19"),
        (r"10^{-5}", "1e-05"),
        (r"\frac{1}{50000}", "2e-05"),
        (r"(1.5e3, 2)", "(1500, 2)"),
        ("0.333333", r"\frac{1}{3}"),
        ("1.414214", r"\sqrt{2}"),
        ("0.00000004", "4e-8"),
        (r"2\sqrt{3} \text{ cm}^2", r"\sqrt{12}"),
        (r"6\pi square units", r"6\pi"),
        ("2π", r"2\pi"),
        ("√(x+1)", r"\sqrt{x+1}"),
        ("x² + 1", "x^2+1"),
        ("3½", "7/2"),
        (r"\text{noel}", "Noel"),
        ("Noel", r"\text{Noel}"),
        ("Ann and Bob", "Bob, Ann"),
        ("yx", "xy"),
        ("101", "101_2"),
        ("101_{2}", "101_2"),
        (r"4:30 \text{ PM}", r"4:30 \text{ p.m.}"),
        ("04:30", "4:30"),
        ("3:4", r"\frac{3}{4}"),
        (r"25\%", "0.25"),
        (r"25\%", "25"),
        ("x = 5", "5"),
        ("5", "x=5"),
        ("C", r"\text{(C)}"),
        (r"36 \text{ square meters}", "36"),
        (r"\$18.00", "18"),
        ("€18", "18"),
        ("`62`", "62"),
        (r"\mathbf{62}", "62"),
        ("70 000", "70000"),
        (r"\textbf{1{,}000}", "1000"),
        (r"**\sqrt{2}**", r"\sqrt2"),
        (r"x = 3 \text{ or } x = 8", "3, 8"),
        (r"\sqrt{2}.", r"\sqrt{2}"),
        ("0", r"\sin(\pi)"),
    ],
)
def test_a_box_that_is_right(content, reference):
    assert grade("boxed", rf"So $\boxed{{{content}}}$.", reference).status == "right"


@pytest.mark.parametrize(
    ("content", "reference"),
    [
        ("0", "1e-9"),
        ("0.0000002", r"\frac{1}{3000000}"),
        (r"\sqrt{2} \times 10^{-20}", r"\sqrt{3} \times 10^{-20}"),
        ("(0.0000001, 2)", "(0.0000003, 2)"),
        (r"2^{-60}", r"2^{-61}"),
        ("0.0000002x", "0.0000004x"),
        ("x = 0.0000002", "x = 0.0000004"),
        (r"0.00002\%", r"0.00004\%"),
        ("1000000.1", "1000000.2"),
        ("on", "no"),
        ("Leon, Ian", "Noel, Ina"),
        ("silent", r"\text{listen}"),
        ("1A_{16}", "1A_{12}"),
        (r"4:30 \text{ a.m.}", r"4:30 \text{ p.m.}"),
        ("2:30", "1:15"),
        ("2x", "2"),
        ("2 ab", "2"),
        (r"3 \pi", "3"),
        ("3 or 8", "3"),
        (r"3 \text{ or } 8", "8"),
        (r"3 \text{ or more}", "3"),
        (r"\pm 3", "3"),
        ("3, 8", "8"),
        ("-18", "18"),
        ("x = x", "5"),
        (r"0.0000001\%", "0.0000001001"),
    ],
)
def test_a_box_that_is_wrong(content, reference):
    assert grade("boxed", rf"So $\boxed{{{content}}}$.", reference).status == "wrong"


@pytest.mark.parametrize(
    ("completion", "value"),
    [
        ("It holds 250 cm3.", "250"),
        (r"\boxed{0} \boxed{0.0}", "0"),
        ("It is 9.8 m/s^{2}.", "9.8"),
        ("It is 9.8 m s^-2", "9.8"),
        ("The area is 36 m**2", "36"),
        ("The area is 36 m².", "36"),
        ("We make 44 g of CO2.", "44"),
        ("That leaves 7 for $x_2$.", "7"),
        ("It is 3 \u00d7 10⁸ m/s", "3e8"),
        ("It is 3*10**8", "3e8"),
        ("There are 2^10 of them.", "1024"),
        ("It takes 2½ hours.", "2.5"),
        ("It takes 2 and 1/2 hours.", "2.5"),
        (r"It is $\frac12$.", "0.5"),
        ("She owes \u2212€40.", "-40"),
        ("She owes $-40.", "-40"),
        ("It costs Rs.500", "500"),
        ("The answer is 9. That took 2 steps.", "9"),
        ("**Final Answer:** 18 dollars for 3 days", "18"),
        ("The answer is 5 + 4 = 9.", "9"),
        ("The answer is 5. Wait, I missed one, so it is 6.", "6"),
        ("To find the answer: 3 boxes hold 4 each, which makes 12.", "12"),
        ("#### 1. Add them\n3 + 4 = 7", "7"),
        ("#### Step 1\n3 + 4 = 7", "7"),
        ("#### $1,200\nQuestion 2 is next", "1200"),
        ("<answer>7</answer> in 2 steps", "7"),
        ('{"answer": 7, "confidence": 90}', "7"),
        ("<think>It is 3.</think> It is seven, so 7", "7"),
        ("It takes 90 minutes or 1.5 hours.", "1.5"),
        ("It is 1/2 or 0.5.", "0.5"),
        (r"\boxed{0.25} or 25\%", "0.25"),
        ("答案是18。", "18"),
    ],
)
def test_the_number_that_is_found(completion, value):
    assert grade("numeric", completion, value).status == "right"


@pytest.mark.parametrize(
    "completion",
    [
        "The answer is 5 or 6.",
        "It is either $5 or $6.",
        "She has 5 apples or maybe 6 apples.",
        "It is **5** or **6**",
        "It is between 5 and 6.",
        "The answer is 5, 6",
        "#### 5 or 6",
        "<answer>5 or 6</answer>",
        "<answer>5</answer> or <answer>6</answer>",
        r"\boxed{5} or \boxed{6}",
        r"$\boxed{5}$, or perhaps $\boxed{6}$",
        r"\boxed{5} \boxed{6}",
        r"\boxed{5} or 6",
        r"It is 5 or \boxed{6}",
        r"It is \boxed{5}. Alternatively, it could be \boxed{6}.",
    ],
)
@pytest.mark.parametrize("grader", ["numeric", "boxed"])
def test_a_hedge_over_numbers_is_right_for_neither(grader, completion):
    assert [grade(grader, completion, key).score for key in "56"] == [0, 0]


@pytest.mark.parametrize(
    "completion",
    [
        "The answer is clearly B",
        "The correct answer to this question is: **B) green**",
        "Final answer: [B]",
        "The answer is therefore option (B).",
        "The answer seems to be B.",
        "I would choose B.",
        "I'd go with (B), since it fits.",
        "(B) is the correct answer.",
        "B is correct.",
        "Answer - B",
        "ANSWER: $B$",
        "answer: b",
        "The answer is green.",
        "green",
        "Grass is green, which corresponds to option B.",
        "The colour is (B) green.",
        "The answer is B, not C.",
        "The answer is (B) green, since (A) and (C) are wrong.",
        "The answer is B. (A) and (C) are wrong.",
        "The answer is B, and C is incorrect.",
        "The answer is A. Wait, grass is green. The answer is B.",
        "If the answer is A, grass is red. So:\nB",
        "Option A is wrong. Option B is correct. Option C is wrong.",
        "A. red: no\nB. green: yes\nC. blue: no\n\nB",
        "<answer>\n(B) green\n</answer>",
        "<thinking>The answer is A.</thinking>B",
        "Perhaps the answer is A.</think>\n\n(B)",
        '```json\n{"answer": "B"}\n```',
        "#### B",
        "答案是B",
        "The answer is B and I am sure.",
        "a) First find the colour of grass.\n\\[ \\text{The answer is } (B) \\]",
        r"\[ \text{The answer is } (\text{B}) \]",
    ],
)
def test_the_letter_that_is_found(completion):
    assert grade("choice", completion, "B", COLOURS).status == "right"


@pytest.mark.parametrize(
    "completion",
    [
        "The answer is either B or C.",
        "The answer is B/C.",
        "The answer is (B) and (C).",
        "The answer is (B), (C).",
        "The answer is (B) (C)",
        "The answer is b or c.",
        "The answer is **B** or **C**",
        "The answer is B or possibly C, depending on the light.",
        "The answer is (B) green or (C) blue.",
        "The answer is (B) a shade of grass or (C) the sky.",
        "The answer is green or blue.",
        "The answer is B. Or C.",
        "The answer is B, but it could also be C.",
        "The answer is (B), although (C) is also possible.",
        "The answer is B. The answer is C.",
        "The answers are B and C.",
        "Option B is correct. Option C is correct.",
        "Either B or C is correct.",
        "B or C",
        "B, C",
        "B\nC",
        "B\nD",
        "A B C D",
        r"\boxed{B, C}",
        r"\boxed{B \text{ or } C}",
        r"\boxed{B} or \boxed{C}",
        "<answer>B or C</answer>",
        '{"answer": ["B", "C"]}',
    ],
)
def test_a_hedge_over_letters_is_unparsed(completion):
    assert grade("choice", completion, "B", COLOURS).status == "unparsed"


@pytest.mark.parametrize(
    "completion",
    [
        "The energy (E) is unknown.",
        "The answer is E = mc^2",
        "I think it is hard.",
        "The answer is a matter of taste.",
    ],
)
def test_a_symbol_or_a_word_is_no_letter(completion):
    assert grade("choice", completion, "A", TEN).status == "unparsed"


@pytest.mark.parametrize(
    ("grader", "completion", "pattern"),
    [
        ("first_word", "Tom or Mary", None),
        ("last_word", "Mary or Tom", None),
        ("regex", "Answer: Tom or Mary", r"Answer: (\w+)"),
        ("regex", "<a>Mary</a> or <a>Tom</a>", "<a>(.*?)</a>"),
    ],
)
def test_a_hedge_over_words_is_unparsed(grader, completion, pattern):
    assert grade(grader, completion, "Tom", pattern=pattern).status == "unparsed"


@pytest.mark.parametrize("grader", ["numeric", "boxed", "last_word"])
@pytest.mark.parametrize("finished", [True, False])
def test_only_the_text_after_the_thinking_counts(grader, finished):
    assert grade(grader, r"<think>So \boxed{7}", "7", finished=finished).status == "cut_off"
    assert (
        grade(grader, r"<think>a</think> \boxed{7} <think>Hmm, 7", "7", finished=finished).status == "cut_off"
    )
    assert grade(grader, r"<think>\boxed{7}</think> I give up", "7", finished=finished).score == 0
    assert grade(grader, r"<think>\boxed{8}</think> \boxed{7}", "7").status == "right"


@pytest.mark.parametrize(
    ("prompt", "status"),
    [
        ("Assistant: Let me see.\n<think>\n", "cut_off"),
        ((Message(role="user", content="?"), Message(role="assistant", content="<think> First,")), "cut_off"),
        ("Start your reply with <think> if you like.", "right"),
    ],
)
def test_thinking_that_the_prompt_opened_has_to_end_too(prompt, status):
    item = Item(id="i", prompt=prompt, answers=("7",), grader="numeric")
    assert grade_item(item, "It is 7", True).status == status
    assert grade_item(item, "It is 8</think> 7", True).status == "right"


def test_the_label_of_a_part_of_the_question_is_no_choice():
    assert grade("choice", "(a) The heat of the reaction is 5 kJ.", "A", COLOURS).status == "unparsed"


def test_a_pattern_may_ask_for_the_thinking_but_finds_no_answer_in_it():
    pattern = "(?s)<think>.*</think>\\s*<answer>(.*?)</answer>"
    assert grade("numeric", "<think>8</think> <answer>7</answer>", "7", pattern=pattern).status == "right"
    assert grade("numeric", "<think>= 7</think> no idea", "7", pattern=r"= (\d+)").status == "unparsed"


def test_grade_takes_numbers_and_option_texts_and_works_in_any_thread():
    assert grade("numeric", "It is 0.00002", 2e-05).score == grade("choice", "B", "green", COLOURS).score == 1
    with ThreadPoolExecutor() as pool:
        assert pool.submit(grade, "boxed", r"\boxed{\sqrt{8}}", r"2\sqrt{2}").result().status == "right"
    with pytest.raises(UserError, match="grader maths"):
        grade("maths", "1", "1")
    with pytest.raises(UserError, match="answer_pattern: '####"):
        grade("boxed", r"\boxed{4}", "Take 10 from 14.\n#### 4")


def test_grade_imports_no_torch():
    code = (
        "import sys; from shamrun.engine import grade; print(grade('boxed', r'\\boxed{x+1}', "
        "'1+x').score, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1.0", "False"]
