"""The project's fixed names, and the small phrases that its messages share."""

from collections.abc import Iterable


def join_names(names: Iterable[object], most: int = 4, last: str = "and") -> str:
    """``a, b and c``, or ``a, b, c, d and 7 more``."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_gigabytes(size: float) -> str:
    return f"{size / 1024**3:.1f} GB"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_coefficient(value: float, low: float | None, high: float | None) -> str:
    """A coefficient in percentage points, which may be far below one."""
    if low is None or high is None:
        return _small_points(value)
    return f"{_small_points(value)} [{_small_points(low)}, {_small_points(high)}]"


def _small_points(fraction: float) -> str:
    number = round(100 * fraction, 9)
    return f"{number + 0.0:.1f}" if abs(number) >= 0.95 or number == 0 else f"{number:.1g}"


def format_points(fraction: float) -> str:
    """A difference of rates, in signed percentage points."""
    return f"{round(100 * fraction, 1) + 0.0:+.1f}"  # adding 0.0 turns -0.0 into 0.0


def format_points_interval(estimate: float, low: float, high: float) -> str:
    return f"{format_points(estimate)} [{format_points(low)}, {format_points(high)}]"
