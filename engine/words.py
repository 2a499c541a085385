"""The project's fixed names, and the small phrases that its messages share."""

import re
from collections.abc import Iterable
from typing import Final, Literal, NamedTuple

MAIN: Final = "main"
TARGET: Final = "target"
NOTHING: Final = "nothing"
"""What main is compared with when it is compared with no arm. No arm may take this name."""
DEFAULT_THRESHOLD: Final = 1.25
"""The E-value that gate (d) must exceed."""
JOBS_MODULE: Final = "shamrun.engine.jobs"
"""What a warm process imports. Every job names it, so that one process can run them all."""

GateName = Literal["placebo", "negative_control", "trajectory", "e_value"]
GATE_TITLES: dict[GateName, str] = {
    "placebo": "placebo",
    "negative_control": "negative control",
    "trajectory": "trajectory",
    "e_value": "E-value",
}
OPEN_FIRST: tuple[GateName, ...] = ("placebo", "trajectory", "e_value", "negative_control")
"""The order in which a gate that is still open explains a verdict."""
BASELINE_LABEL: Final = "its baseline"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"'*\s*(?![+-]?[\d.]+$)[=+@-]")


class RunId(NamedTuple):
    """One arm at one seed, written ``main/0``."""

    arm: str
    seed: int

    def __str__(self) -> str:
        return f"{self.arm}/{self.seed}"


def listed(names: Iterable[object], most: int = 4, last: str = "and") -> str:
    """``a, b and c``, or ``a, b, c, d and 7 more``."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gigabytes(size: float) -> str:
    return f"{size / 1024**3:.1f} GB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def with_interval(value: float, low: float | None, high: float | None) -> str:
    """A coefficient in percentage points, which may be far below one."""
    if low is None or high is None:
        return _small_points(value)
    return f"{_small_points(value)} [{_small_points(low)}, {_small_points(high)}]"


def _small_points(fraction: float) -> str:
    number = round(100 * fraction, 9)
    return f"{number + 0.0:.1f}" if abs(number) >= 0.95 or number == 0 else f"{number:.1g}"


def points(fraction: float) -> str:
    """A difference of rates, in signed percentage points."""
    return f"{round(100 * fraction, 1) + 0.0:+.1f}"  # adding 0.0 turns -0.0 into 0.0


def harmless(text: str) -> str:
    """With control characters spelt out."""
    return CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def guarded(cell: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe goes before it."""
    return f"'{cell}" if _FORMULA.match(str(cell)) else str(cell)


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def points_within(estimate: float, low: float, high: float) -> str:
    return f"{points(estimate)} [{points(low)}, {points(high)}]"
