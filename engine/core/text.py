"""Formats lists, counts, sizes, durations and percentage points for messages."""

from collections.abc import Iterable


def join_names(names: Iterable[object], max_names: int = 4, conjunction: str = "and") -> str:
    """Join names as ``a, b and c``, or as ``a, b, c, d and 7 more`` if there are too many."""
    words = [str(name) for name in names]
    if len(words) > max_names:
        words = [*words[:max_names], f"{len(words) - max_names} more"]
    if len(words) <= 1:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def pluralize(count: int, noun: str) -> str:
    """A count with its noun, such as ``1 item`` or ``2,000 items``."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_gigabytes(size: float) -> str:
    """A size in bytes, written as ``1.5 GB``."""
    return f"{size / 1024**3:.1f} GB"


def format_duration(seconds: float) -> str:
    """A duration in seconds, minutes or hours, depending on its length."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def format_coefficient(value: float, low: float | None, high: float | None) -> str:
    """A coefficient in percentage points, with its interval if it has one. It may be far below one point."""
    if low is None or high is None:
        return _format_small_points(value)
    return f"{_format_small_points(value)} [{_format_small_points(low)}, {_format_small_points(high)}]"


def _format_small_points(fraction: float) -> str:
    """Percentage points with one decimal, or with one significant digit if they are below one."""
    points = round(100 * fraction, 9)
    if abs(points) >= 0.95 or points == 0:
        return f"{points + 0.0:.1f}"  # adding 0.0 turns -0.0 into 0.0
    return f"{points:.1g}"


def format_points(fraction: float) -> str:
    """A difference of rates, in signed percentage points."""
    return f"{round(100 * fraction, 1) + 0.0:+.1f}"  # adding 0.0 turns -0.0 into 0.0


def format_points_interval(estimate: float, low: float, high: float) -> str:
    """A difference of rates with its interval, such as ``+4.0 [+1.5, +6.5]``."""
    return f"{format_points(estimate)} [{format_points(low)}, {format_points(high)}]"
