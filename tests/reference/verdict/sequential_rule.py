"""A pre-registered group-sequential verdict, with a two-arm comparison and the reward's share of a gain.

Scores are arrays [..., arm, seed, checkpoint, unit]; arm 0 is main, and any leading axes are simulated
studies. A unit is an item or a cluster's mean.
Leave out an arm whose weights never changed: it equals "nothing".
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, stdtrit

ALPHA = 0.0075  # one-sided, at each look: a 98.5% interval. Calibrated for looks at 3, 4, 5 and 6 seeds only.
FLAT = {2: 0.5, 3: 1.0, 4: 1.0, 5: 1.0, 6: 1.0}  # by seeds: a comparison with estimate/SE below this is flat
FEWEST, MOST = 3, 6  # with 2 seeds, runs that take off by a coin's toss mimic a real gain 1 time in 16
GO_ON, PROMOTED, REJECTED, UNSPECIFIC, INCONCLUSIVE = range(5)


class Estimate(NamedTuple):
    value: np.ndarray
    variance: np.ndarray
    spread: np.ndarray  # Satterthwaite's sum of variance² / degrees of freedom

    def half(self, alpha=ALPHA):
        return stdtrit(np.maximum(self.variance**2 / self.spread, 1), 1 - alpha) * self.variance**0.5

    def low(self, alpha=ALPHA):
        return self.value - self.half(alpha)

    def high(self, alpha=ALPHA):
        return self.value + self.half(alpha)


class Arm(NamedTuple):
    by_unit: np.ndarray  # the change, averaged over seeds
    seed_part: np.ndarray  # the variance of the arm's mean over seeds
    excess: np.ndarray  # the part of that which the items' variance does not already hold
    seeds: np.ndarray


def arm(change, keep=True):
    """From changes [..., seed, unit], using the seeds in `keep`."""
    keep, n = np.broadcast_to(keep, change.shape[:-1]), change.shape[-1]
    seeds = keep.sum(-1)
    w, freedom = (keep / np.maximum(seeds, 1)[..., None]).astype(change.dtype), np.maximum(seeds - 1, 1)
    by_unit = (w[..., None, :] @ change)[..., 0, :]
    apart = change - by_unit[..., None, :]
    seed_part = (w * apart.mean(-1) ** 2).sum(-1) / freedom
    from_items = (w * apart.var(-1, ddof=1)).sum(-1) / freedom / n
    return Arm(by_unit, seed_part, np.maximum(seed_part - from_items, 0), seeds)


def contrast(*terms):
    """A weighted sum of arms, given as (weight, Arm)."""
    by_unit = sum(np.asarray(w, a.by_unit.dtype)[..., None] * a.by_unit for w, a in terms)
    n = by_unit.shape[-1]
    items = by_unit.var(-1, ddof=1).astype(float) / n + 2 / n**2
    spread = items**2 / (n - 1) + sum(
        (w**2 * a.seed_part) ** 2 / np.maximum(a.seeds - 1, 1) for w, a in terms
    )
    return Estimate(by_unit.mean(-1).astype(float), items + sum(w**2 * a.excess for w, a in terms), spread)


def minus(share, g, c):
    return Estimate(
        share * g.value - c.value, share**2 * g.variance + c.variance, share**4 * g.spread + c.spread
    )


def e_value_passes(rate, lower, n, threshold=1.25):
    """Gate (d), as it is now."""
    z, p = 1.6449, np.minimum(rate, 1 - rate).clip(0, 1)
    p = (p + z * z / (2 * n) + z * np.sqrt(p * (1 - p) / n + (z / (2 * n)) ** 2)) / (1 + z * z / n)
    return np.where(rate <= 0.5, 1 + lower / p, p / np.maximum(p - lower, 1 / n)) > threshold**2 / (
        2 * threshold - 1
    )


def look(target, control, late, fewest=FEWEST):
    """The decision on the seeds so far.

    `late` indexes the checkpoints from two thirds of the STEPS on, bar the last.
    """
    seeds, arms = target.shape[-3], range(target.shape[-4])
    final = target[..., -1, :] - target[..., 0, :]
    lasting = target[..., late, :].mean(-2) - target[..., 0, :] - final / 10
    base, control_base = (x[..., 0, :, 0, :].mean((-1, -2)).astype(float) for x in (target, control))
    keep = (
        final.mean(-1) > -np.clip(base / 2, 0.05, 0.15)[..., None, None]
    )  # a collapsed placebo run is set aside,
    keep[..., 0, :] = True  # and a run of main never is

    def comparisons(change):
        """Main against nothing, then against each placebo, along a first axis."""
        main, *placebos = (arm(change[..., a, :, :], keep[..., a, :]) for a in arms)
        found = [contrast((1, main)), *(contrast((1, main), (-1, p)) for p in placebos)]
        return Estimate(*map(np.array, zip(*found, strict=False)))

    g, late_lead, c = map(comparisons, (final, lasting, control[..., -1, :] - control[..., 0, :]))
    gain, kept = g.value[0], np.moveaxis(keep.sum(-1), -1, 0)
    usable = kept >= min(seeds, FEWEST)

    before, after, at = (np.clip(r, 1e-9, 1 - 1e-9) for r in (base, base + gain, control_base))
    by_odds = (expit(logit(at) + logit(after) - logit(before)) - at) / np.maximum(after - before, 1e-9)
    share = np.array([np.clip(by_odds, 0, 0.5 if a else 1) for a in arms])
    can_move = (abs(control_base - 0.5) <= 0.35 + 1e-7) & (1 - control_base > gain / 2)

    caused = (
        (g.low() > 0)
        & (late_lead.low() > 0)
        & e_value_passes(base + gain - g.value, g.low(0.05), final.shape[-1])
    )
    caused = (caused & usable).all(0) & (seeds >= fewest) & (len(arms) > 1)
    specific = (minus(share, g, c).low() > 0).all(0) & can_move
    moved_too = (minus(0.5, g, c).high() < 0).all(0)

    se, bound = g.variance**0.5, np.clip(gain / 2, 0.02, 0.05)
    flat = usable & (g.value < FLAT[seeds] * se)
    rejected = (flat & (g.high() < bound)).any(0)
    out_of_reach = g.value + 2.5 * se * (seeds / MOST) ** 0.5 >= bound  # even MOST seeds would hardly reject
    futile = flat.any(0) & (out_of_reach | ~flat).all(0) | (kept + MOST - seeds < FEWEST).any(0)
    return np.select(
        [
            caused & specific,
            rejected,
            caused & (moved_too | ~can_move | (seeds == MOST)),
            futile | (seeds == MOST),
        ],
        [PROMOTED, REJECTED, UNSPECIFIC, INCONCLUSIVE],
        GO_ON,
    )


def sequential(target, control, late, fewest=FEWEST):
    """Runs studies along one leading axis seed by seed. Gives each verdict and its seeds."""
    verdict, used = np.zeros((2, len(target)), int)
    for seeds in range(2, MOST + 1):
        if (open_ := verdict == GO_ON).any():
            verdict[open_], used[open_] = (
                look(target[open_, :, :seeds], control[open_, :, :seeds], late, fewest),
                seeds,
            )
    return verdict, used


def versus(b, a, margin, alpha=0.025, contrasts=1):
    """Two real arms at a fixed number of seeds; b and a are changes [..., seed, unit].

    Gives (better, worse, equivalent), of which `equivalent` can hold beside another. The chance of any false
    claim of a direction is at most 2·alpha over the pre-registered `contrasts`."""
    d, level = contrast((1, arm(b)), (-1, arm(a))), alpha / contrasts
    return d.low(level) > 0, d.high(level) < 0, (d.low(level) > -margin) & (d.high(level) < margin)


def reward_share(main, placebo, alpha=0.05):
    """1 - placebo's gain / main's gain, with Fieller's limits; NaN where main's own gain is not clear."""
    m, p = arm(main), arm(placebo)
    gain, sham = contrast((1, m)), contrast((1, p))
    cov = (gain.variance + sham.variance - contrast((1, m), (-1, p)).variance) / 2
    estimate, limits = sham.value / np.where(gain.value > 1e-6, gain.value, np.nan), []
    for sign in (1, -1):
        ratio = estimate
        for _ in range(3):  # the degrees of freedom are those of placebo - ratio·main, at the limit itself
            at = contrast((1, p), (-np.nan_to_num(ratio), m))
            t2 = at.half(alpha) ** 2 / at.variance
            qa, qb = gain.value**2 - t2 * gain.variance, gain.value * sham.value - t2 * cov
            root = np.sqrt(np.maximum(qb**2 - qa * (sham.value**2 - t2 * sham.variance), 0))
            ratio = np.where(qa > 0, (qb + sign * root) / qa, 1e3)
        limits.append(np.where((gain.low(alpha) > 0) & (qa > 0), 1 - ratio, np.nan))
    return 1 - estimate, *limits
