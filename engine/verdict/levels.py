"""How many seeds the rule needs, and the confidence level of its intervals."""

from shamrun.engine.core import UserError

FEWEST_SEEDS = 3
"""If runs take off by chance, two seeds of each arm look like a real gain one time in 16."""
FIXED_LEVEL = 0.95
DESCRIPTIVE_LEVEL = 0.90
"""For E-values and the reward's share, and for the figures that decide nothing."""
_ALPHA_BY_MOST_SEEDS = {3: 0.02, 4: 0.012, 5: 0.009, 6: 0.0075, 8: 0.0055, 10: 0.0045, 14: 0.0035, 20: 0.003}
"""One-sided, at each look. A t-test after every seed from the third then errs 2% of the time in all."""
MOST_SEEDS = max(_ALPHA_BY_MOST_SEEDS)


def level_for(max_seeds: int | None) -> float:
    """The level of a design that looks after each seed up to ``max_seeds``, or that looks only once."""
    if max_seeds is None:
        return FIXED_LEVEL
    if not FEWEST_SEEDS <= max_seeds <= MOST_SEEDS:
        raise UserError(
            f"A sequential design has from {FEWEST_SEEDS} to {MOST_SEEDS} seeds, not {max_seeds}."
        )
    return 1 - 2 * next(alpha for most, alpha in _ALPHA_BY_MOST_SEEDS.items() if max_seeds <= most)


def percent(level: float) -> str:
    return f"{100 * level:.3g}%"
