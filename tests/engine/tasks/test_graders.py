import pytest

from shamrun.engine.tasks.graders import grade_item, reasoning_and_answer
from shamrun.engine.tasks.items import Item

TAGGED = {"pattern": "(?s)<a>(.*?)</a>"}
OPTIONS = {"choices": ("red", "green", "blue", "grey")}


@pytest.mark.parametrize(
    ("grader", "answer", "completion", "status", "settings"),
    [
        ("exact", "New York", " new  york.\n", "right", {}),
        ("exact", "New York", "York", "wrong", {}),
        ("exact", "red", "pink", "unparsed", OPTIONS),
        ("exact", "x", " ", "unparsed", {}),
        ("numeric", "1200", "3 + 4 makes it $1,200.00.", "right", {}),
        ("numeric", "-3", "It is \u22123", "right", {}),
        ("numeric", "4", "pages 3-4", "right", {}),
        ("numeric", "3", "1,2,3", "right", {}),
        ("numeric", "0.75", r"so \boxed{\frac{3}{4}} after 2 steps", "right", {}),
        ("numeric", "3/4", "It is .75", "right", {}),
        ("numeric", "5", "5, no: -5", "wrong", {}),
        ("numeric", "1500", "about 1.5e3 of them", "right", {}),
        ("numeric", "3", "1.5e3", "wrong", {}),
        ("numeric", "5", "1/0", "wrong", {}),
        ("numeric", "12345678901234567", "12345678901234568", "wrong", {}),
        ("numeric", "5", "five", "unparsed", {}),
        ("numeric", "5", "<a>5 cats</a> of 9", "right", TAGGED),
        ("numeric", "5", "5", "unparsed", TAGGED),
        *(("numeric", "70000", rf"\boxed{{70{comma}000}}", "right", {}) for comma in (r",\!", "{,}", r"\,")),
        ("numeric", "70000", r"so \( \$70,\!000 \).", "right", {}),
        ("numeric", "24", r"\boxed{24 \text{ cm}^2}", "right", {}),
        ("numeric", "24", r"\boxed{24\,\text{km/h}}", "right", {}),
        ("numeric", "18", r"\boxed{\textbf{18 dollars}}", "right", {}),
        ("numeric", "40", r"\boxed{x = 40\%}", "right", {}),
        ("numeric", "90", r"\boxed{90^\circ}", "right", {}),
        ("numeric", "-5", r"\boxed{-\$5}", "right", {}),
        ("numeric", "-0.5", r"\boxed{\frac{-1}{2}}", "right", {}),
        ("numeric", "2.5", r"\boxed{2\frac{1}{2}}", "right", {}),
        *(
            ("numeric", "2", rf"\boxed{{{x}}}", "unparsed", {})
            for x in (r"\sqrt{2}", r"\frac{x}{2}", "2x", "1 or 2")
        ),
        ("numeric", "18", "#### 18\n\nThat is for 7 days", "right", {"pattern": "#### (.+)"}),
        ("regex", "Paris", "Answer: Rome\nNo.\nAnswer: Paris\nBecause", "right", {"pattern": "Answer: (.+)"}),
        *(
            ("choice", "B", text, "right", OPTIONS)
            for text in (
                "B. green\n\nAnswer D is wrong.",
                "B. green\n\nExplanation:\nA. no\nC. no",
                "B. green\n\nExplanation:\nA. no\nB. yes\nC. no",
                "Each answer:\nA. no\nB. yes\nThe correct option is **B**.",
                "**Answer:**\nB. green",
                "The answer is option B.",
                "Option B is correct.",
                r"The answer is \(B\)",
                r"\boxed{\textbf{(B)}}",
                r"\boxed{ B }",
            )
        ),
        ("choice", "A", "The answer is A as it is red.", "right", OPTIONS),
        ("choice", "A", "Let's check each answer:\nA. no\nB. yes\nSo it is B.", "unparsed", OPTIONS),
        ("choice", "A", "The answer is not (A), but B.", "unparsed", OPTIONS),
        ("boxed", "1,004", r"\boxed{1004}", "right", {}),
        ("boxed", "70000", r"\boxed{\$70,\!000}", "right", {}),
        ("choice", "B", "B", "right", OPTIONS),
        ("choice", "B", " b.", "right", OPTIONS),
        ("choice", "B", "**B. green**", "right", OPTIONS),
        ("choice", "B", "A lawn is not red (A). The answer is (B).", "right", OPTIONS),
        ("choice", "B", r"\boxed{\text{B}}", "right", OPTIONS),
        ("choice", "B", "The answer is B because option A is red.", "right", OPTIONS),
        ("choice", "B", "Answer: C", "wrong", OPTIONS),
        ("choice", "A", "A lawn is green", "unparsed", OPTIONS),
        ("choice", "A", "The answer is A lawn", "unparsed", OPTIONS),
        ("choice", "A", "A. red\nB. green", "unparsed", OPTIONS),
        ("choice", "A", "E", "unparsed", OPTIONS),
        ("regex", "b c", "<a>a</a>, no: <a>\nB C</a>", "right", TAGGED),
        ("regex", "a", "<a></a>", "unparsed", TAGGED),
        ("boxed", r"\frac{1}{2}", r"\boxed{3}, no, \boxed{0.5}", "right", {}),
        ("boxed", r"\{1, 2\}", r"\boxed{\{2, 1\}}", "right", {}),
        ("boxed", "(x+1)^2", r"\boxed{x^2 + 2x + 1}", "right", {}),
        ("boxed", r"2\sqrt{2}", r"\boxed{\sqrt{6}}", "wrong", {}),
        ("boxed", "2", r"\boxed{\frac{}}", "wrong", {}),
        ("boxed", "2", r"2, so \boxed{}", "unparsed", {}),
    ],
)
def test_finished_completions(grader, answer, completion, status, settings):
    result = grade_item(
        Item(id="i", prompt="p", answers=(answer,), grader=grader, **settings), completion, True
    )
    assert result == (float(status == "right"), status)


@pytest.mark.parametrize(
    ("grader", "completion", "status", "settings"),
    [
        ("numeric", "first 2, then", "cut_off", {}),
        ("numeric", r"\boxed{2} since", "right", {}),
        ("numeric", "#### 2", "cut_off", {"pattern": r"#### (\d+)"}),
        ("regex", "<a>2</a>", "right", TAGGED),
        ("regex", "<a>2", "cut_off", TAGGED),
        ("boxed", r"\boxed{2", "cut_off", {}),
        ("boxed", r"\boxed{2} and", "right", {}),
        ("exact", "2", "cut_off", {}),
        ("exact", "3", "wrong", {"choices": ("2", "3")}),
        ("choice", "In turn:\n\nA. red: this is not", "cut_off", OPTIONS),
        ("choice", "A. red, since", "wrong", OPTIONS),
        ("exact", "I think", "cut_off", {}),
    ],
)
def test_the_token_limit_cuts_off_only_what_more_tokens_could_change(grader, completion, status, settings):
    assert (
        grade_item(
            Item(id="i", prompt="p", answers=("2",), grader=grader, **settings), completion, False
        ).status
        == status
    )


def test_the_reasoning_is_what_comes_before_the_graded_answer():
    item = Item(id="i", prompt="p", answers=("7",), grader="numeric", **TAGGED)
    assert reasoning_and_answer(item, "3 and 4: <a>7</a> 9") == ("3 and 4: <a>", "7")
