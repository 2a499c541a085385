"""Writes an item's reference answer as a model would, so that graders and rewards can be tried on it.

A reference that is compared with its own text is always right, so that test would show nothing.
"""

import re
from decimal import Decimal

from shamrun.engine.tasks import Item, find_numbers, is_worked_solution, parse_number


def reference_as_completion(item: Item, reference: str) -> str:
    """Write a short completion that gives this reference as its answer."""
    match item.grader:
        case "numeric":
            return f"So the answer is {_respell(reference)}."
        case "boxed":
            return rf"So the answer is $\boxed{{{_respell(reference)}}}$."
        case "choice":
            return f"The answer is ({reference})."
        case "first_word":
            return f" {reference}, I think."
        case "last_word":
            return f"I think that it is {reference}."
    return reference


def reference_in_common_formats(item: Item, reference: str) -> list[str]:
    """Write completions with this answer, in each of the formats that reward functions usually ask for."""
    boxed = rf"\boxed{{{reference}}}"
    forms = [
        reference_as_completion(item, reference),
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


def _respell(reference: str) -> str:
    """Write the same value in another way. A worked solution is reduced to its result."""
    if is_worked_solution(reference) and (numbers := find_numbers(reference)):
        reference = reference[numbers[-1].start : numbers[-1].end]
    value = parse_number(reference)
    if value is not None and "%" not in reference:
        if value.denominator == 1:
            return f"{value.numerator:,}"
        if "." in reference or "e" in reference.lower():
            return f"{Decimal(value.numerator) / value.denominator:f}"
    is_maths = "\\" in reference or re.search(r"\d", reference)
    if not is_maths:
        return reference
    has_math_delimiters = "$" in reference.replace(r"\$", "")
    formula = reference.strip("$ ").removesuffix(".") if has_math_delimiters else reference
    with_spaced_operators = re.sub(r"(?<=[\w})]) ?([-+=]) ?(?=[\w\\(])", r" \1 ", formula)
    return with_spaced_operators.replace(r"\frac", r"\dfrac")
