"""Reads numbers as people and models write them: ``-$1,200.50``, ``3 1/2``, ``2.5 \\times 10^{5}``."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

_MINUS = "-\u2212\u2013"
_SPACE = r"(?:[ \u00a0\u2009\u202f~]|\\[,;:! ]){0,3}"
_THOUSANDS = r"(?:,\\!|\{,\}|\\[,; ]|[, \u00a0\u2009\u202f])"
_DIGITS = rf"(?:(?:\d{{1,3}}(?:{_THOUSANDS}\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_CURRENCY = rf"(?:\\?\$|[£€¥₹₩₽]|\\pounds|\\euro|(?:US|[AC])\$|USD|EUR|GBP|Rs\.?){_SPACE}"
_POWER = (
    rf"(?:\^ ?|\*\*)(?:\{{ ?[{_MINUS}+]?\d{{1,3}} ?\}}|\([{_MINUS}+]?\d{{1,3}}\)|[{_MINUS}+]?\d{{1,3}}(?!\d))"
    r"|[⁻⁺]?[⁰¹²³⁴-⁹]{1,3}"
)
# The named groups of a number:
#   minus, minus_after   the sign, before or after a currency symbol
#   whole, mixed         the integer part of a mixed number, as in 2\frac{1}{2} and in 2 1/2
#   above, below         the numerator and denominator of \frac{1}{2}
#   digits, glyph        a fraction written as \frac12, or as ½
#   plain, over          an ordinary number, and the denominator after its slash
#   exponent, tens       a power of ten, as in 1e5 and in 1 \times 10^5
#   power                the number's own exponent, as in 2^10
_NUMBER = (
    rf"(?P<minus>(?<![A-Za-z\d)}}%])[{_MINUS}]|(?i:negative ))?"
    rf"(?:{_CURRENCY}(?P<minus_after>[{_MINUS}])?)?(?:"
    rf"(?:(?P<whole>\d+){_SPACE})?(?:"
    rf"\\[dtc]?frac ?(?:\{{ ?(?P<above>-?{_DIGITS}) ?\}} ?\{{ ?(?P<below>-?{_DIGITS}) ?\}}|(?P<digits>\d\d))"
    r"|(?P<glyph>[¼-¾⅐-⅞]))"
    r"|(?:(?P<mixed>\d{1,3}) (?:and )?(?=\d{1,2}/\d{1,3}(?!\d)))?"
    rf"(?P<plain>{_DIGITS})(?:[eE](?P<exponent>[{_MINUS}+]?\d{{1,3}})(?!\d))?"
    rf"(?:/(?P<over>{_DIGITS})|:00(?!\d)"
    rf"|{_SPACE}(?:[x\u00d7*·⋅]|\\times|\\cdot){_SPACE}10(?P<tens>{_POWER})|(?P<power>{_POWER}))?)"
)
# Text that only looks like a number: the digits of a name such as CO2, a unit's exponent, and a subscript.
_NOT_A_NUMBER = (
    r"\\[A-Za-z]+|[A-Za-z]+(?:\d+|\*\*[23](?![\d*]))?"
    rf"|(?:\^|(?<=[A-Za-z}}])_) ?[{{(]?[{_MINUS}]?\d+"
)
_NUMBER_OR_LOOKALIKE = re.compile(f"(?P<number>{_NUMBER})|{_NOT_A_NUMBER}")
_STYLE_COMMAND = re.compile(
    r"\\(?:text|math|mbox|operatorname|boldsymbol|bm|boxed)[a-z]* ?\{((?:[^{}]|\{,\})*)\}"
)
_PREFIX = re.compile(
    r"(?:[A-Za-z]\w{0,20}(?: [a-z]+){0,3} ?[=≈:] ?|\\approx ?|≈ ?|(?:about|approximately) |\+)?"
)
"""Text that may come before a number, such as "x = " or "about "."""
_UNIT_SYMBOLS = re.compile(r"\\?%|\\?\$|[£€¥₹¢]|\^ ?\{?\\circ\}?|°|\\degree|\\[,;:! ]|~")
_UNIT_WORD = re.compile(r"([^\W\d_]+)\.?(?:\^ ?\{?-?\d\}?|⁻?[¹²³]|[23])?")
_SHORT_UNITS = set("mgsLlJNWVKhCFA")
_SHORT_UNITS |= {"cm", "mm", "km", "nm", "kg", "mg", "ft", "in", "mi", "yd", "lb", "oz"}
_SHORT_UNITS |= {"ml", "mL", "hr", "ms", "Hz", "kJ", "kW", "eV", "Pa", "sq", "cc"}
_SHORT_UNITS |= {"mph", "kph", "lbs", "hrs", "kWh", "rpm", "yds", "am", "pm", "AM", "PM"}
_VARIABLES_IF_ATTACHED = ("A", "C", "F", "N", "l", "s", "h", "g")
"""These are units after a space, as in "2 h", and variables without one, as in "2h"."""
_NOT_UNITS = {"and", "not", "nor", "sqrt", "squared", "cubed", "factorial", "plus", "minus", "times", "over"}
_NOT_UNITS |= {"sin", "cos", "tan", "log", "exp", "abc", "abcd", "alpha", "beta", "theta", "ish"}
_MAX_CHARACTERS = 1000
"""A longer text is not read as a number."""


class NumberInText(NamedTuple):
    """A number in a text, with its start and end index."""

    start: int
    end: int
    value: Fraction | None
    """``None`` if it has no value, as with 1/0."""


def find_numbers(text: str) -> list[NumberInText]:
    """Find every number in a text, in order."""
    return [
        NumberInText(match.start(), match.end(), _value_of(match))
        for match in _NUMBER_OR_LOOKALIKE.finditer(text)
        if match["number"]
    ]


def parse_number(text: str) -> Fraction | None:
    """The value of a text that is one number, with any unit and markup, such as ``**24** \\text{ cm}^2``.

    Returns ``None`` for any other text.
    """
    if len(text) > _MAX_CHARACTERS:
        return None
    stripped = _strip_markup_and_prefix(text)
    match = _NUMBER_OR_LOOKALIKE.match(stripped)
    if not match or not match["number"] or not is_unit(stripped[match.end() :].removesuffix(")")):
        return None
    return _value_of(match)


def _strip_markup_and_prefix(text: str) -> str:
    """Remove LaTeX's and Markdown's styling from a text, and a prefix such as "x = "."""
    text = re.sub(r"\^ ?\{(-?\d+)\}", r"^\1", text)
    for _ in range(3):  # style commands can be nested
        text = _STYLE_COMMAND.sub(r" \1", text)
    text = re.sub(r"\\[()\[\]]|\\displaystyle|\\left|\\right|`|(?<!\d)\*\*|\*\*(?![-+(]?\d)", " ", text)
    text = " ".join(text.split()).strip("*_\"' ").removesuffix(".").strip("*_ ")
    text = re.sub(r"^\$ ?(?=.*\$$)|^\((?=[^()]*\)$)", "", text)  # the opening of $…$ or (…)
    prefix = _PREFIX.match(text)
    assert prefix  # the pattern also matches empty text
    return re.sub(rf"^([{_MINUS}]) ", r"\1", text[prefix.end() :])


def is_unit(text: str) -> bool:
    """Whether the text after a number is empty or only says what it counts. The x of ``2x`` is not a unit."""
    operators = ("/", "-", "(")
    words = re.split(r"[ /·(),-]+|\\cdot", _UNIT_SYMBOLS.sub(" ", text).strip())
    if not any(words):
        return not text.strip(" ").startswith(operators)
    matches = [_UNIT_WORD.fullmatch(word) for word in words if word]
    if not all(matches) or (text.startswith(operators) and len(words[-1]) < 3):
        return False
    names = [match[1] for match in matches if match]
    first = names[0]
    if "or" in names or first.casefold() in _NOT_UNITS:
        return False
    if first in _SHORT_UNITS or not first.isascii():
        is_attached = text[:1].isalpha()
        is_variable = first in "πθαβ" or (is_attached and first in _VARIABLES_IF_ATTACHED)
        return not is_variable
    looks_like_word = len(first) >= 3 and bool(re.search("[aeiou]", first, re.IGNORECASE))
    return looks_like_word or first in ("days", "of")


def _value_of(match: re.Match[str]) -> Fraction | None:
    """Compute the value of a match of ``_NUMBER``."""
    if len(match[0]) > _MAX_CHARACTERS:
        return None
    try:
        if match["glyph"]:
            value = Fraction(unicodedata.numeric(match["glyph"])).limit_denominator(10)
        elif match["digits"]:
            value = Fraction(int(match["digits"][0]), int(match["digits"][1]))
        else:
            numerator = _parse_decimal(match["above"] or match["plain"])
            denominator = _parse_decimal(match["below"] or match["over"] or "1")
            value = numerator / denominator
        value *= Fraction(10) ** _parse_exponent(match["exponent"] or match["tens"] or "0")
        if len(match[0]) < 50:  # a power of a longer number would be huge
            value **= _parse_exponent(match["power"] or "1")
    except ZeroDivisionError:
        return None
    value += int(match["whole"] or match["mixed"] or 0)
    return -value if match["minus"] or match["minus_after"] else value


def _parse_decimal(text: str) -> Fraction:
    return Fraction(re.sub(_THOUSANDS, "", text))


def _parse_exponent(text: str) -> int:
    normalized = unicodedata.normalize("NFKC", text)  # turns superscripts into ordinary digits
    magnitude = int(re.sub(r"\D", "", normalized))
    is_negative = any(sign in normalized for sign in _MINUS)
    return -magnitude if is_negative else magnitude
