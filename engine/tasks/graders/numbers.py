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
# What only looks like a number: the digits of a name such as CO2, a unit's exponent, and a subscript.
_NO_NUMBER = (
    r"\\[A-Za-z]+|[A-Za-z]+(?:\d+|\*\*[23](?![\d*]))?"
    rf"|(?:\^|(?<=[A-Za-z}}])_) ?[{{(]?[{_MINUS}]?\d+"
)
_SCANNED = re.compile(f"(?P<number>{_NUMBER})|{_NO_NUMBER}")
_STYLE = re.compile(r"\\(?:text|math|mbox|operatorname|boldsymbol|bm|boxed)[a-z]* ?\{([^{}]*)\}")
_BEFORE = re.compile(
    r"(?:[A-Za-z]\w{0,20}(?: [a-z]+){0,3} ?[=≈:] ?|\\approx ?|≈ ?|(?:about|approximately) |\+)?"
)
_SYMBOLS = re.compile(r"\\?%|\\?\$|[£€¥₹¢]|\^ ?\{?\\circ\}?|°|\\degree|\\[,;:! ]|~")
_UNIT_WORD = re.compile(r"([^\W\d_]+)\.?(?:\^ ?\{?-?\d\}?|⁻?[¹²³]|[23])?")
_SHORT_UNITS = {
    *"mgsLlJNWVKhCFA",
    *[
        "cm",
        "mm",
        "km",
        "nm",
        "kg",
        "mg",
        "ft",
        "in",
        "mi",
        "yd",
        "lb",
        "oz",
        "ml",
        "mL",
        "hr",
        "ms",
        "Hz",
        "kJ",
        "kW",
        "eV",
        "Pa",
        "sq",
        "cc",
    ],
}
_SHORT_UNITS |= {"mph", "kph", "lbs", "hrs", "kWh", "rpm", "yds", "am", "pm", "AM", "PM"}
_NOT_UNITS = {"and", "not", "nor", "sqrt", "squared", "cubed", "factorial", "plus", "minus", "times", "over"}
_NOT_UNITS |= {"sin", "cos", "tan", "log", "exp", "abc", "abcd", "alpha", "beta", "theta", "ish"}
_LONGEST = 1000


class Mention(NamedTuple):
    """A number in a text."""

    start: int
    end: int
    value: Fraction | None
    """``None`` for one such as 1/0."""


def mentions(text: str) -> list[Mention]:
    """Every number in a text, in order."""
    return [Mention(*match.span(), _value(match)) for match in _SCANNED.finditer(text) if match["number"]]


def number(text: str) -> Fraction | None:
    """The value of a text that is one number, with any unit and markup, such as ``**24** \\text{ cm}^2``."""
    if len(text) > _LONGEST:
        return None
    bare = re.sub(r"\^ ?\{(-?\d+)\}", r"^\1", text)
    for _ in range(3):
        bare = _STYLE.sub(r" \1", bare)
    bare = re.sub(r"\\[()\[\]]|\\displaystyle|\\left|\\right|`|(?<!\d)\*\*|\*\*(?![-+(]?\d)", " ", bare)
    bare = " ".join(bare.split()).strip("*_\"' ").removesuffix(".").strip("*_ ")
    bare = re.sub(r"^\$ ?(?=.*\$$)|^\((?=[^()]*\)$)", "", bare)
    bare = re.sub(rf"^([{_MINUS}]) ", r"\1", bare[_BEFORE.match(bare).end() :])  # type: ignore[union-attr]
    found = _SCANNED.match(bare)
    if not found or not found["number"] or not is_unit(bare[found.end() :].removesuffix(")")):
        return None
    return _value(found)


def is_unit(text: str) -> bool:
    """Whether what follows a number only says what it counts. The x of ``2x`` does not."""
    words = re.split(r"[ /·(),-]+|\\cdot", _SYMBOLS.sub(" ", text).strip())
    if not any(words):
        return not text.strip(" ").startswith(("/", "-", "("))
    matches = [_UNIT_WORD.fullmatch(word) for word in words if word]
    if not all(matches) or (text.startswith(("/", "-", "(")) and len(words[-1]) < 3):
        return False
    first, *others = (match[1] for match in matches if match)
    if "or" in (first, *others) or first.casefold() in _NOT_UNITS:
        return False
    is_attached = text[:1].isalpha()
    if first in _SHORT_UNITS or not first.isascii():
        return first not in "πθαβ" and not (is_attached and first in ("A", "C", "F", "N", "l", "s", "h", "g"))
    return (len(first) >= 3 and bool(re.search("[aeiou]", first, re.IGNORECASE))) or first in ("days", "of")


def _value(found: re.Match[str]) -> Fraction | None:
    if len(found[0]) > _LONGEST:
        return None
    try:
        if found["glyph"]:
            value = Fraction(unicodedata.numeric(found["glyph"])).limit_denominator(10)
        elif found["digits"]:
            value = Fraction(int(found["digits"][0]), int(found["digits"][1]))
        else:
            value = _decimal(found["above"] or found["plain"]) / _decimal(
                found["below"] or found["over"] or "1"
            )
        value *= Fraction(10) ** _exponent(found["exponent"] or found["tens"] or "0")
        value **= _exponent(found["power"] or "1") if len(found[0]) < 50 else 1
    except ZeroDivisionError:
        return None
    value += int(found["whole"] or found["mixed"] or 0)
    return -value if found["minus"] or found["minus_after"] else value


def _decimal(text: str) -> Fraction:
    return Fraction(re.sub(_THOUSANDS, "", text))


def _exponent(text: str) -> int:
    plain = unicodedata.normalize("NFKC", text)
    return int(re.sub(r"\D", "", plain)) * (-1 if any(sign in plain for sign in _MINUS) else 1)
