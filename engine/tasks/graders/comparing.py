"""Says whether an answer that has been found is the reference.

Mathematics is compared by math-verify. It is asked only where it is known to be right, and its "equal" is
checked: it rounds to six decimals, reads a word as a product of letters, and drops the base of 101_2.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

from shamrun.engine.tasks.graders.numbers import is_unit, number
from shamrun.engine.tasks.items import plain

MATHS_SECONDS = 5
_TRIMMED = " \t\n\r.!*\"'`"
_SYMBOLS = {
    "\u2212": "-",
    "\u2013": "-",
    "\u00d7": r"\times ",
    "·": r"\cdot ",
    "÷": r"\div ",
    "π": r"\pi ",
    "∞": r"\infty ",
}
_SYMBOLS |= {
    "≤": r"\le ",
    "≥": r"\ge ",
    "≠": r"\ne ",
    "±": r"\pm ",
    "\u222a": r"\cup ",
    "°": r"^\circ",
    "θ": r"\theta ",
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_TEXT = re.compile(r"\\(?:text|mbox|mathrm|mathbf|mathit|operatorname)[a-z]* ?\{([^{}]*)\}")
_IN_A_BASE = re.compile(r"\(?(-?[0-9A-Z]*\d[0-9A-Z]*(?:\.[0-9A-Z]+)?)\)?(?:_\{?(\d+|[a-z]+)\}?)?")
_CLOCK = re.compile(r"0?(\d{1,2}):([0-5]\d)(?:([ap])\.?m\.?)?")
_VARIABLES = ("abcd", "wxyz", "mn", "pqr", "uv", "st", "hr")
"""Letters of one of these, such as ``xy``, are a product. Other letters in a row are a word."""


def is_right(grader: str, reference: str, said: str) -> bool:
    """Whether what was said is the reference. Raises ``TimeoutError`` if the comparison does not end."""
    return _COMPARISONS.get(grader, same_text)(reference, said)


def same_text(reference: str, said: str) -> bool:
    """Equal apart from letter case, spacing, quotes, Markdown and a final stop."""
    return plain(reference.strip(_TRIMMED) or reference) == plain(said.strip(_TRIMMED) or said)


def same_number(reference: str, said: str) -> bool:
    """Whole numbers must be equal. Others may differ by the rounding of a float."""
    expected, given = number(reference), number(said)
    if expected is None or given is None:
        return False
    return expected == given if expected.denominator == 1 else abs(expected - given) <= abs(expected) / 10**9


def same_maths(reference: str, said: str) -> bool:
    """Equal as mathematics: numbers, expressions, sets, intervals, matrices, times or words."""
    expected, given = _as_latex(reference), _as_latex(said)
    if expected == given or same_number(reference, said):
        return True
    for compare in (_in_bases, _as_times, _as_words):
        if (verdict := compare(_without_style(expected), _without_style(given))) is not None:
            return verdict
    values = [number(reference), number(said)]
    if ("%" in expected) == ("%" in given):
        if all(value is not None and _is_decimal(value) for value in values):
            return False  # neither is a rounding of the other, so no slow parsing is needed
        expected, given = (
            text if value is None or "." in text else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
            for text, value in zip((expected, given), values, strict=True)
        )
    return _verified(_without_unit(expected), _without_unit(given))


def _as_latex(text: str) -> str:
    """With Markdown, Unicode and e-notation written as LaTeX, and without dollar signs or a final stop."""
    latex = re.sub(r"^(\*\*|`)(.*)\1$", r"\2", text.strip().removesuffix(".").strip(), flags=re.DOTALL)
    latex = re.sub(r"(?<!\\)\$|^\\[(\[]|\\[)\]]$|\\displaystyle|\\boxed(?=\{)", "", latex).strip()
    latex = re.sub(r"(?<!\\right)(?<!\.)\.$", "", latex)
    latex = re.sub(
        r"(?:√|(?<![\\a-z])sqrt(?=\())(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+(?:\.\d+)?|[A-Za-z]))",
        r"\\sqrt{\1\2\3}",
        latex,
    )
    latex = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda power: f"^{{{power[0].translate(_SUPERSCRIPTS)}}}", latex)
    latex = re.sub(r"(?<=\d)(?:\\,|,\\!|\{,\}|[\u2009\u202f])(?=\d{3}(?!\d))", "", latex)
    # In 2e-1 and 3e+2 the e is more often Euler's number. A program writes at least two digits after a sign.
    latex = re.sub(
        r"(?<![\w.^])(\d+(?:\.\d+)?)[eE]([-+]\d{2,3}|\d{1,3})(?![\w.])|(?<![\w.^])(\d+\.\d+)[eE]([-+]\d)(?![\w.])",
        _times_ten,
        latex,
    )
    return "".join(_SYMBOLS.get(character, character) for character in latex).strip()


def _times_ten(found: re.Match[str]) -> str:
    return rf"{found[1] or found[3]} \times 10^{{{int(found[2] or found[4])}}}"


def _without_style(latex: str) -> str:
    return re.sub(r"\\[,;:! ]|~|\\left|\\right", " ", _TEXT.sub(r"\1", latex)).strip()


def _without_unit(latex: str) -> str:
    """math-verify's own removal of units would also take the end off "2 ab" and "3 or more"."""
    found = re.search(
        r"(?<=[\w})])(?:\\[,; ]|[ ~])*(\\(?:text|mbox|mathrm)\{[^{}]*\}(?:\^\{?\d\}?)?"
        r"| [A-Za-z]{2}[A-Za-z /]*(?:\^\d)?)$",
        latex[-200:],
    )
    if found and is_unit(" " + _without_style(found[1])):
        return latex[: -len(found[0])]
    return latex


def _in_bases(expected: str, given: str) -> bool | None:
    """The base may be left out on one side, since the question names it."""
    first, second = (_IN_A_BASE.fullmatch(text.replace(" ", "")) for text in (expected, given))
    if not (first and second and (first[2] or second[2])):
        return None
    bases = {each[2] for each in (first, second) if each[2] and each[2].isdigit()}
    return first[1].lstrip("0") == second[1].lstrip("0") and len(bases) <= 1


def _as_times(expected: str, given: str) -> bool | None:
    first, second = (_CLOCK.fullmatch(text.replace(" ", "").casefold()) for text in (expected, given))
    if not (first and second):
        return None
    if first[3] and second[3]:
        return first.groups() == second.groups()
    in_the_day = [
        int(each[1]) % 12 + 12 * (each[3] == "p") if each[3] else int(each[1]) for each in (first, second)
    ]
    return first[2] == second[2] and (first[1] == second[1] or in_the_day[0] == in_the_day[1])


def _as_words(expected: str, given: str) -> bool | None:
    """For a word or a list of words. A list's order counts only inside brackets."""

    def words(text: str) -> list[str] | None:
        if not re.fullmatch(r"\(?[^\W\d_]+(?:[\s,.'-]+[^\W\d_]+)*\.?\)?", text):
            return None
        return [plain(part).strip("(). ") for part in re.split(r",\s*(?:and )?| and ", text)]

    first, second = words(expected), words(given)
    if first is None or second is None:
        return None
    letters = re.findall(r"[^\W\d_]{2,}", f"{expected} {given}")
    if all(any(set(run) <= set(family) for family in _VARIABLES) for run in letters):
        return None
    return first == second if expected.startswith("(") else sorted(first) == sorted(second)


def _is_decimal(value: Fraction) -> bool:
    return pow(10, value.denominator.bit_length(), value.denominator) == 0


def _verified(expected: str, given: str) -> bool:
    from math_verify import verify
    from math_verify.errors import TimeoutException

    # Its timeout is a signal, which only the main thread can set. A study always grades on one.
    seconds = MATHS_SECONDS if threading.current_thread() is threading.main_thread() else None
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    try:
        first, second = _parsed(expected, seconds), _parsed(given, seconds)
        if not verify(first, second, timeout_seconds=seconds, raise_on_error=True):
            return False
        return _have_close_values(first[0], second[0])
    except TimeoutException:
        raise TimeoutError(f"math-verify did not finish in {MATHS_SECONDS} s") from None
    except Exception:  # sympy has no common kind for an expression that it cannot evaluate, such as 2:00
        return False


@lru_cache(maxsize=1024)
def _parsed(latex: str, seconds: int | None) -> Any:
    from math_verify import LatexExtractionConfig, parse

    config = LatexExtractionConfig()
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    return parse(rf"\boxed{{{latex}}}", [config], parsing_timeout=seconds, raise_on_error=True)


def _have_close_values(first: Any, second: Any) -> bool:
    """Whether the values in two answers agree in their leading digits, however small they are."""
    if "UnevaluatedExpr" in repr(
        [type(part) for each in (first, second) for part in getattr(each, "args", ())]
    ):
        return True  # a percentage, which may or may not have been divided by 100
    sizes = [sorted(_sizes(each)) for each in (first, second)]
    if len(sizes[0]) != len(sizes[1]):
        return True
    return all(abs(one - other) <= 1e-4 * max(one, other) for one, other in zip(*sizes, strict=True))


def _sizes(answer: Any) -> Iterator[Any]:
    """The absolute values in an answer, with an arbitrary number put in for each variable."""
    import sympy

    if isinstance(answer, sympy.Equality):
        if answer.lhs.is_Symbol:
            yield from _sizes(answer.rhs)
    elif isinstance(answer, sympy.MatrixBase | sympy.Tuple | sympy.FiniteSet | sympy.Interval | sympy.Union):
        for part in answer if isinstance(answer, sympy.MatrixBase) else answer.args:
            yield from _sizes(part)
    elif isinstance(answer, sympy.Expr):
        values = {each: sympy.Rational(sum(map(ord, each.name.lower())), 97) for each in answer.free_symbols}
        size = abs(answer.subs(values).evalf(30))
        if size.is_Number and size.is_finite and size > 1e-100 * (not answer.is_Number):
            yield size


_COMPARISONS: dict[str, Callable[[str, str], bool]] = {"numeric": same_number, "boxed": same_maths}
