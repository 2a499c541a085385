"""Writes an item's reference answer as a model would, so that graders and rewards can be tried on it.

A reference that is compared with its own text is always right, which shows nothing.
"""

import re
from decimal import Decimal

from shamrun.engine.tasks import Item, is_prose, mentions, number


def as_a_model_writes(item: Item, reference: str) -> str:
    """A short completion that gives this reference as its answer."""
    match item.grader:
        case "numeric":
            return f"So the answer is {_rewritten(reference)}."
        case "boxed":
            return rf"So the answer is $\boxed{{{_rewritten(reference)}}}$."
        case "choice":
            return f"The answer is ({reference})."
        case "first_word":
            return f" {reference}, I think."
        case "last_word":
            return f"I think that it is {reference}."
    return reference


def in_common_forms(item: Item, reference: str) -> list[str]:
    """Completions with this answer, in each of the forms that reward functions usually ask for."""
    boxed = rf"\boxed{{{reference}}}"
    forms = [
        as_a_model_writes(item, reference),
        reference,
        boxed,
        f"#### {reference}",
        f"Answer: {reference}",
    ]
    for tag in ("think", "reasoning"):
        forms += [
            f"<{tag}>\nLet me see.\n</{tag}>\n{ending}"
            for ending in (boxed, f"<answer>{reference}</answer>", f"<answer>\n{reference}\n</answer>\n")
        ]
    return forms


def _rewritten(reference: str) -> str:
    """The same value in another spelling. Of a worked solution a model would box only the result."""
    if is_prose(reference) and (numbers := mentions(reference)):
        reference = reference[numbers[-1].start : numbers[-1].end]
    if (value := number(reference)) is not None and "%" not in reference:
        if value.denominator == 1:
            return f"{value.numerator:,}"
        if "." in reference or "e" in reference.lower():
            return f"{Decimal(value.numerator) / value.denominator:f}"
    spaced = re.sub(
        r"(?<=[\w})]) ?([-+=]) ?(?=[\w\\(])",
        r" \1 ",
        reference.strip("$ ").removesuffix(".") if "$" in reference.replace(r"\$", "") else reference,
    )
    return (
        spaced.replace(r"\frac", r"\dfrac") if "\\" in reference or re.search(r"\d", reference) else reference
    )
