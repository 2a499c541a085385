"""What holds for every answer, tried on generated ones."""

from decimal import Decimal

import pytest
from hypothesis import given, settings, strategies as st

from shamrun.engine import grade

OPTIONS = ["red", "green", "blue", "grey", "pink"]
values = st.builds(
    lambda digits, places: Decimal(digits).scaleb(-places), st.integers(-(10**9), 10**9), st.integers(0, 9)
)
units = st.sampled_from(
    [
        "{}",
        "{} dollars",
        "{} cm^2",
        r"{} \text{{ m}}^{{3}}",
        r"{}\,\mathrm{{km/h}}",
        "{} kg",
        r"{}\%",
        "{}°",
        "{} apples",
        "{} m/s²",
    ]
)
markup = st.sampled_from(["{}", "**{}**", "`{}`", "${}$", r"\( {} \)", r"\textbf{{{}}}", " {} ", "{}."])
separators = st.sampled_from(["", ",", r"\,", "{,}", r",\!", "\u202f"])
reasonings = st.sampled_from(["", "First, 3 + 4 = 7.\n", "<think>It could be 12, or option A.</think>\n"])


def format_amount(value, separator, currency):
    return ("-" if value < 0 else "") + currency + f"{abs(value):,f}".replace(",", separator)


@settings(max_examples=300)
@given(values, separators, st.sampled_from(["", r"\$", "£", "€"]), units, markup, reasonings, st.data())
def test_a_number_stays_right_under_units_spacing_and_markup(
    value, separator, currency, unit, mark, reasoning, data
):
    answer = mark.format(unit.format(format_amount(value, separator, currency)))
    reference = data.draw(st.sampled_from([f"{value:f}", repr(float(value))]))
    other = f"{value + Decimal(1).scaleb(value.adjusted() - 3 if value else -12):f}"
    frames = {
        "numeric": ["So it is {}", "The answer is {}\nThat took 2 steps.", "#### {}", r"\boxed{{{}}}"],
        "boxed": [r"\boxed{{{}}}", r"Thus $\boxed{{ {} }}$ is the result of step 3."],
    }
    for grader, templates in frames.items():
        completion = reasoning + data.draw(st.sampled_from(templates)).format(answer)
        assert grade(grader, completion, reference).status == "right", completion
        assert grade(grader, completion, other).status == "wrong", completion


@settings(max_examples=300)
@given(
    st.sampled_from("ABCDE"),
    st.sampled_from(["{0}", "({0})", "[{0}]", "{0}. {1}", "({0}) {1}", "{0}) {1}", "option {0}", "{1}"]),
    markup,
    st.sampled_from(
        [
            "The answer is {}",
            "Answer:  {}",
            "The best answer is likely\n{}",
            r"\boxed{{{}}}",
            "<answer>{}</answer>",
        ]
    ),
    reasonings,
)
def test_a_letter_stays_right_under_spacing_and_markup(letter, label, mark, frame, reasoning):
    completion = reasoning + frame.format(mark.format(label.format(letter, OPTIONS["ABCDE".index(letter)])))
    assert [key for key in "ABCDE" if grade("choice", completion, key, OPTIONS).score] == [letter], completion


PIECES = [
    "The answer is ",
    " or ",
    " and ",
    ", ",
    "\n",
    r"\boxed{",
    "}",
    "<answer>",
    "</answer>",
    "</think>",
    "#### ",
]
PIECES += [
    "(",
    ")",
    "A",
    "B",
    "C",
    "1",
    "2",
    "3",
    "x",
    " = ",
    ".",
    "-",
    " ",
    r"\pm ",
    r"\infty",
    "%",
    "red",
    "green",
]


@pytest.mark.parametrize(
    ("grader", "keys"),
    [
        ("choice", "ABC"),
        ("numeric", "123"),
        ("boxed", "123"),
        ("exact", "123"),
        ("first_word", "ABC"),
        ("last_word", "ABC"),
    ],
)
@settings(max_examples=200)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=12), is_boxed=st.booleans())
def test_no_text_is_right_for_two_keys_and_whether_it_is_parsed_does_not_depend_on_the_key(
    grader, keys, pieces, is_boxed
):
    completion = rf"\boxed{{{''.join(pieces)}}}" if is_boxed else "".join(pieces)
    grades = [grade(grader, completion, key, OPTIONS if grader == "choice" else None) for key in keys]
    assert sum(result.score for result in grades) <= 1 and len({result.parsed for result in grades}) == 1, (
        completion
    )
