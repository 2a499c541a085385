"""How many seeds the rule needs, and the confidence level of its intervals."""

from shamrun.engine.core import UserError

MIN_SEEDS = 3
"""The fewest seeds that can promote a gain.

If each run improves by chance half the time, two seeds of each arm look like a real gain one time in 16.
"""
FIXED_DESIGN_LEVEL = 0.95
"""The confidence level of the gates when the number of seeds is fixed in advance."""
DESCRIPTIVE_LEVEL = 0.90
"""The confidence level of E-values, of the reward's share, and of the descriptive statistics."""
_ALPHA_BY_MAX_SEEDS = {3: 0.02, 4: 0.012, 5: 0.009, 6: 0.0075, 8: 0.0055, 10: 0.0045, 14: 0.0035, 20: 0.003}
"""The one-sided alpha of each look (interim analysis) in a sequential design.

With it, a t-test after every seed from the third has an overall false positive rate of 2%.
"""
MAX_SEQUENTIAL_SEEDS = max(_ALPHA_BY_MAX_SEEDS)


def confidence_level(max_seeds: int | None) -> float:
    """The gates' confidence level in a sequential design with up to ``max_seeds``, or in a fixed design."""
    if max_seeds is None:
        return FIXED_DESIGN_LEVEL
    if not MIN_SEEDS <= max_seeds <= MAX_SEQUENTIAL_SEEDS:
        raise UserError(
            f"A sequential design has from {MIN_SEEDS} to {MAX_SEQUENTIAL_SEEDS} seeds, not {max_seeds}."
        )
    alpha = next(alpha for seeds, alpha in _ALPHA_BY_MAX_SEEDS.items() if max_seeds <= seeds)
    return 1 - 2 * alpha


def format_level(level: float) -> str:
    """A confidence level as a percentage, such as ``98.5%``."""
    return f"{100 * level:.3g}%"
