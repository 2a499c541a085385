"""Says whether an answer that was found in a completion equals the reference.

Mathematics is compared by the math-verify library. It is used only where it is known to be right, and when it
says "equal", that is checked again. The reason is that it rounds to six decimals, reads a word as a product
of letters, and drops the base of 101_2.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

from shamrun.engine.tasks.graders.numbers import is_unit, parse_number
from shamrun.engine.tasks.items import normalize_text

MATHS_TIMEOUT_SECONDS = 5
"""The time limit for each call of math-verify."""
_IGNORED_AT_ENDS = " \t\n\r.!*\"'`"
_UNICODE_TO_LATEX = {
    "\u2212": "-",
    "\u2013": "-",
    "\u00d7": r"\times ",
    "·": r"\cdot ",
    "÷": r"\div ",
    "π": r"\pi ",
    "∞": r"\infty ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "≠": r"\ne ",
    "±": r"\pm ",
    "\u222a": r"\cup ",
    "°": r"^\circ",
    "θ": r"\theta ",
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_TEXT_COMMAND = re.compile(r"\\(?:text|mbox|mathrm|mathbf|mathit|operatorname)[a-z]* ?\{([^{}]*)\}")
_NUMBER_IN_BASE = re.compile(r"\(?(-?[0-9A-Z]*\d[0-9A-Z]*(?:\.[0-9A-Z]+)?)\)?(?:_\{?(\d+|[a-z]+)\}?)?")
"""A number such as 101_2. Its groups are the digits and the base, if there is one."""
_CLOCK_TIME = re.compile(r"0?(\d{1,2}):([0-5]\d)(?:([ap])\.?m\.?)?")
"""A time such as 4:30pm. Its groups are the hour, the minutes, and "a" or "p" if there is one."""
_VARIABLE_SETS = ("abcd", "wxyz", "mn", "pqr", "uv", "st", "hr")
"""Letters in a row are a product if all are from one of these sets, as in ``xy``, and otherwise a word."""


def matches_reference(grader: str, reference: str, answer: str) -> bool:
    """Whether an answer equals the reference for this grader. Raises ``TimeoutError`` if it hangs."""
    compare = _COMPARISONS.get(grader, same_text)
    return compare(reference, answer)


def same_text(reference: str, answer: str) -> bool:
    """Whether two texts are equal apart from letter case, spacing, quotes, Markdown and a final full stop."""
    trimmed_reference = reference.strip(_IGNORED_AT_ENDS) or reference
    trimmed_answer = answer.strip(_IGNORED_AT_ENDS) or answer
    return normalize_text(trimmed_reference) == normalize_text(trimmed_answer)


def same_number(reference: str, answer: str) -> bool:
    """Whether two texts are the same number. Float rounding is allowed, except for an integer."""
    expected, given = parse_number(reference), parse_number(answer)
    if expected is None or given is None:
        return False
    if expected.denominator == 1:
        return expected == given
    return abs(expected - given) <= abs(expected) / 10**9


def same_maths(reference: str, answer: str) -> bool:
    """Whether two texts are equal as numbers, expressions, sets, intervals, matrices, times or words."""
    expected, given = _to_latex(reference), _to_latex(answer)
    if expected == given or same_number(reference, answer):
        return True
    # Each of these returns None if the texts are not of its kind.
    for compare in (_same_in_base, _same_time, _same_words):
        are_equal = compare(_strip_style(expected), _strip_style(given))
        if are_equal is not None:
            return are_equal
    expected_value, given_value = parse_number(reference), parse_number(answer)
    if _is_finite_decimal(expected_value) and _is_finite_decimal(given_value):
        # Neither is a rounding of the other, so no slow parsing is needed.
        return _without_percent(expected, expected_value) == _without_percent(given, given_value)
    if ("%" in expected) == ("%" in given):
        expected = _as_fraction_if_exact(expected, expected_value)
        given = _as_fraction_if_exact(given, given_value)
    return _same_by_math_verify(_strip_unit(expected), _strip_unit(given))


def _to_latex(text: str) -> str:
    """Rewrite Markdown, Unicode and e-notation as LaTeX, and remove dollar signs and a final full stop."""
    # Markdown's bold or code around the entire text.
    latex = re.sub(r"^(\*\*|`)(.*)\1$", r"\2", text.strip().removesuffix(".").strip(), flags=re.DOTALL)
    # The delimiters of LaTeX's math mode, and a full stop that was inside them.
    latex = re.sub(r"(?<!\\)\$|^\\[(\[]|\\[)\]]$|\\displaystyle|\\boxed(?=\{)", "", latex).strip()
    latex = re.sub(r"(?<!\\right)(?<!\.)\.$", "", latex)
    # Square roots and superscripts.
    latex = re.sub(
        r"(?:√|(?<![\\a-z])sqrt(?=\())(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+(?:\.\d+)?|[A-Za-z]))",
        r"\\sqrt{\1\2\3}",
        latex,
    )
    latex = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda power: f"^{{{power[0].translate(_SUPERSCRIPTS)}}}", latex)
    # Thousands separators.
    latex = re.sub(r"(?<=\d)(?:\\,|,\\!|\{,\}|[\u2009\u202f])(?=\d{3}(?!\d))", "", latex)
    # In 2e-1 and 3e+2 the e is more often Euler's number. A program writes at least two digits after a sign.
    latex = re.sub(
        r"(?<![\w.^])(\d+(?:\.\d+)?)[eE]([-+]\d{2,3}|\d{1,3})(?![\w.])|(?<![\w.^])(\d+\.\d+)[eE]([-+]\d)(?![\w.])",
        _e_notation_to_latex,
        latex,
    )
    return "".join(_UNICODE_TO_LATEX.get(character, character) for character in latex).strip()


def _e_notation_to_latex(match: re.Match[str]) -> str:
    mantissa = match[1] or match[3]
    exponent = int(match[2] or match[4])
    return rf"{mantissa} \times 10^{{{exponent}}}"


def _strip_style(latex: str) -> str:
    """Remove LaTeX's commands for fonts, spacing and the size of brackets."""
    return re.sub(r"\\[,;:! ]|~|\\left|\\right", " ", _TEXT_COMMAND.sub(r"\1", latex)).strip()


def _strip_unit(latex: str) -> str:
    """Remove a unit from the end. math-verify's own way would also cut "2 ab" and "3 or more" short."""
    ending = re.search(
        r"(?<=[\w})])(?:\\[,; ]|[ ~])*(\\(?:text|mbox|mathrm)\{[^{}]*\}(?:\^\{?\d\}?)?"
        r"| [A-Za-z]{2}[A-Za-z /]*(?:\^\d)?)$",
        latex[-200:],
    )
    if ending and is_unit(" " + _strip_style(ending[1])):
        return latex[: -len(ending[0])]
    return latex


def _same_in_base(expected: str, given: str) -> bool | None:
    """Compare numbers such as 101_2. One side may leave out the base, since the question names it."""
    first = _NUMBER_IN_BASE.fullmatch(expected.replace(" ", ""))
    second = _NUMBER_IN_BASE.fullmatch(given.replace(" ", ""))
    if not (first and second):
        return None
    first_digits, first_base = first.groups()
    second_digits, second_base = second.groups()
    if not (first_base or second_base):
        return None
    numeric_bases = {base for base in (first_base, second_base) if base and base.isdigit()}
    return first_digits.lstrip("0") == second_digits.lstrip("0") and len(numeric_bases) <= 1


def _same_time(expected: str, given: str) -> bool | None:
    """Compare times of day. One side may leave out a.m. or p.m., or use the 24-hour clock."""
    first = _CLOCK_TIME.fullmatch(expected.replace(" ", "").casefold())
    second = _CLOCK_TIME.fullmatch(given.replace(" ", "").casefold())
    if not (first and second):
        return None
    first_hour, first_minutes, first_half = first.groups()
    second_hour, second_minutes, second_half = second.groups()
    if first_half and second_half:
        return first.groups() == second.groups()
    if first_minutes != second_minutes:
        return False
    return first_hour == second_hour or _hour_of_24(first_hour, first_half) == _hour_of_24(
        second_hour, second_half
    )


def _hour_of_24(hour: str, half_of_day: str | None) -> int:
    if half_of_day == "p":
        return int(hour) % 12 + 12
    if half_of_day == "a":
        return int(hour) % 12
    return int(hour)


def _same_words(expected: str, given: str) -> bool | None:
    """Compare words or lists of words. A list's order counts only if the reference is in brackets."""
    first, second = _split_word_list(expected), _split_word_list(given)
    if first is None or second is None:
        return None
    letter_runs = re.findall(r"[^\W\d_]{2,}", f"{expected} {given}")
    if all(_is_product_of_variables(letters) for letters in letter_runs):
        return None
    if expected.startswith("("):
        return first == second
    return sorted(first) == sorted(second)


def _split_word_list(text: str) -> list[str] | None:
    """Split a text at commas and "and". Returns ``None`` if it has anything but words and punctuation."""
    if not re.fullmatch(r"\(?[^\W\d_]+(?:[\s,.'-]+[^\W\d_]+)*\.?\)?", text):
        return None
    return [normalize_text(part).strip("(). ") for part in re.split(r",\s*(?:and )?| and ", text)]


def _is_product_of_variables(letters: str) -> bool:
    return any(set(letters) <= set(variables) for variables in _VARIABLE_SETS)


def _is_finite_decimal(value: Fraction | None) -> bool:
    """Whether a value can be written exactly as a decimal, as 1/4 can and 1/3 cannot."""
    return value is not None and pow(10, value.denominator.bit_length(), value.denominator) == 0


def _without_percent(latex: str, value: Fraction | None) -> Fraction | None:
    """The value of a number that may be written as a percentage, so that 25% gives 1/4."""
    return value / 100 if value is not None and "%" in latex else value


def _as_fraction_if_exact(latex: str, value: Fraction | None) -> str:
    """Rewrite a number as a LaTeX fraction, unless it has a decimal point and so may be rounded."""
    if value is None or "." in latex:
        return latex
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _same_by_math_verify(expected: str, given: str) -> bool:
    from math_verify import verify
    from math_verify.errors import TimeoutException

    # Its timeout is a signal, which only the main thread can set. A study always grades on a main thread.
    timeout = MATHS_TIMEOUT_SECONDS if threading.current_thread() is threading.main_thread() else None
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    try:
        first, second = _parse_latex(expected, timeout), _parse_latex(given, timeout)
        if not verify(first, second, timeout_seconds=timeout, raise_on_error=True):
            return False
        return _have_close_values(first[0], second[0])
    except TimeoutException:
        raise TimeoutError(f"math-verify did not finish in {MATHS_TIMEOUT_SECONDS} s") from None
    except Exception:  # sympy raises many types for an expression that it cannot evaluate, such as 2:00
        return False


@lru_cache(maxsize=1024)
def _parse_latex(latex: str, timeout: int | None) -> Any:
    from math_verify import LatexExtractionConfig, parse

    config = LatexExtractionConfig()
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    return parse(rf"\boxed{{{latex}}}", [config], parsing_timeout=timeout, raise_on_error=True)


def _have_close_values(first: Any, second: Any) -> bool:
    """Whether the values in two sympy objects agree in their leading digits, however small they are."""
    part_types = [type(part) for answer in (first, second) for part in getattr(answer, "args", ())]
    if "UnevaluatedExpr" in repr(part_types):
        return True  # a percentage, which may or may not have been divided by 100
    first_values = sorted(_absolute_values(first))
    second_values = sorted(_absolute_values(second))
    if len(first_values) != len(second_values):
        return True
    return all(abs(a - b) <= 1e-4 * max(a, b) for a, b in zip(first_values, second_values, strict=True))


def _absolute_values(answer: Any) -> Iterator[Any]:
    """The non-zero absolute values in a sympy object, with an arbitrary number put in for each variable."""
    import sympy

    if isinstance(answer, sympy.Equality):
        if answer.lhs.is_Symbol:
            yield from _absolute_values(answer.rhs)
    elif isinstance(answer, sympy.MatrixBase | sympy.Tuple | sympy.FiniteSet | sympy.Interval | sympy.Union):
        parts = answer if isinstance(answer, sympy.MatrixBase) else answer.args
        for part in parts:
            yield from _absolute_values(part)
    elif isinstance(answer, sympy.Expr):
        substitutions = {
            symbol: sympy.Rational(sum(map(ord, symbol.name.lower())), 97) for symbol in answer.free_symbols
        }
        value = abs(answer.subs(substitutions).evalf(30))
        # An expression that equals zero can evaluate to a tiny rounding error.
        zero_threshold = 0.0 if answer.is_Number else 1e-100
        if value.is_Number and value.is_finite and value > zero_threshold:
            yield value


_COMPARISONS: dict[str, Callable[[str, str], bool]] = {"numeric": same_number, "boxed": same_maths}
"""The comparison of each grader that does not use ``same_text``."""
