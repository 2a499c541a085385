"""The intervals, E-values, bootstrap and time series, against values that are computed independently."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from shamrun.engine.core.errors import UserError
from shamrun.engine.verdict.descriptives import paired_bootstrap
from shamrun.engine.verdict.evalue import RatioScale, e_value, e_values_from_rates, e_values_from_ratio
from shamrun.engine.verdict.evidence import late_checkpoints
from shamrun.engine.verdict.intervals import combine, compare_main
from shamrun.engine.verdict.parsing import format_gain
from shamrun.engine.verdict.scores import Outcome, Units
from shamrun.engine.verdict.timeseries import fit_arm_time_series, fit_time_series

CHANGE = np.array([-1.0, 1.0])


def target_of(arms, steps=(0, 1), sizes=None, **fields):
    units = Units(np.ones(arms["main"].shape[-1], int) if sizes is None else np.array(sizes))
    return Outcome("target", tuple(steps), arms, units, **fields)


def test_the_interval_on_numbers_that_can_be_checked_by_hand():
    main = np.array([[[0, 0, 0, 0], [1, 1, 1, 0]], [[0, 0, 0, 0], [1, 0, 0, 0]]], float)
    # By item the change is 1, 1/2, 1/2, 0; by seed it is 3/4 and 1/4.
    # The seeds' variance is 1/8, and the variance over items already holds 1/24 of it.
    items, measured, added = (1 / 6) / 4 + 2 / 16, (1 / 8) / 2, (1 / 8 - 1 / 24) / 2
    half = stats.t.ppf(0.975, (items + added) ** 2 / (items**2 / 3 + measured**2)) * (items + added) ** 0.5
    interval = compare_main(target_of({"main": main}), CHANGE)
    assert (interval.estimate, interval.low, interval.high) == pytest.approx((0.5, 0.5 - half, 0.5 + half))


def test_scores_that_never_change_still_have_an_interval():
    interval = compare_main(target_of({"main": np.zeros((3, 2, 10))}), CHANGE)
    assert interval.low < 0 < interval.high


def test_halving_a_comparison_quarters_its_variance():
    interval = compare_main(target_of({"main": np.random.default_rng(0).random((3, 2, 30))}), CHANGE)
    assert combine((0.5, interval)).low == pytest.approx(interval.low / 2)


@pytest.mark.parametrize(
    ("steps", "late"),
    [
        (range(2), []),
        (range(3), [1]),
        (range(4), [2]),
        (range(7), [4, 5]),
        (range(9), [6, 7]),
        ((0, 1, 2, 4, 8, 100), [4]),
        ((0, 70, 80, 90, 100), [1, 2, 3]),
    ],
)
def test_late_checkpoints_are_found_by_step(steps, late):
    assert late_checkpoints(steps) == late


@pytest.mark.parametrize("given", [(1.2, 0.9, 1.6), (0.8, 0.6, 1.1), (1.0, 0.5, 2.0)])
def test_an_interval_that_crosses_one_has_an_e_value_of_one(given):
    assert e_values_from_ratio(*given).limit == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: e_values_from_ratio(0), "above 0"),
        (lambda: e_values_from_ratio(float("nan")), "above 0"),
        (lambda: e_values_from_ratio(1e308), r"1e\+308"),
        (lambda: e_values_from_ratio(2, 3, 1), "interval"),
        (lambda: e_values_from_rates(52, 61), r"52% as 0\.52"),
        (lambda: e_values_from_rates(0, 0.3), "rate of zero"),
    ],
)
def test_impossible_e_value_inputs(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_a_high_comparator_is_judged_on_its_failures():
    failures = stats.binomtest(20, 200).proportion_ci(0.9, "wilson").high
    assert RatioScale(0.9, 200).ratio(0.05) == pytest.approx(failures / (failures - 0.05))
    assert RatioScale(0.9, 200).ratio(0.5) == pytest.approx(failures * 200)


@given(st.floats(0, 1), st.floats(1.01, 3))
def test_the_threshold_lies_where_the_e_value_reaches_it(rate, threshold):
    scale = RatioScale(rate, 500)
    assert e_value(scale.ratio(scale.difference_for(threshold))) == pytest.approx(threshold)


def test_the_bootstrap_agrees_with_resampling_items():
    changes = np.random.default_rng(1).choice([-1.0, 0.0, 1.0], 400, p=[0.1, 0.6, 0.3])
    plain = stats.bootstrap([changes], np.mean, confidence_level=0.9, method="percentile", rng=0)
    limits = paired_bootstrap(changes, Units(np.ones(400, int)))
    assert limits == pytest.approx(tuple(plain.confidence_interval), abs=0.006)
    copies = paired_bootstrap(changes.repeat(3), Units(np.full(400, 3)))
    assert copies == pytest.approx(limits), "copies of an item in its cluster add nothing"


def test_the_time_series_recovers_a_planted_shift_beyond_the_placebo():
    t = np.arange(0, 90, 10)
    drift, effect = 0.2 + 0.001 * t, (t >= 40) * (0.1 + 0.002 * (t - 40))
    noise = np.random.default_rng(0).normal(0, 0.05, (2, 3, 9, 400))
    arms = {"main": (drift + effect)[:, None] + noise[0], "sham": drift[:, None] + noise[1]}
    target = target_of(arms, t)
    for placebo, truth in ((None, [0.2, 0.001, 0.1, 0.002]), ("sham", [0, 0, 0.1, 0.002])):
        fit = fit_arm_time_series(target, 40, placebo)
        assert fit.errors == "items and seeds"
        for term, value in zip(fit.coefficients.values(), truth, strict=True):
            assert term.low < term.estimate < term.high
            assert abs(term.estimate - value) < 3 * term.standard_error < 0.03
    assert fit_arm_time_series(target_of({"main": arms["main"][:1]}, t), 40).errors == "OLS"


def test_the_time_series_says_when_it_cannot_be_fitted():
    values = np.array([0.1, 0.2, 0.5, 0.4])
    unfitted = fit_time_series([0, 1, 2, 3], values, 1)
    assert not unfitted.coefficients and "step 1" in unfitted.note
    exact = fit_time_series([0, 1, 2, 3], values, 2)
    assert exact.coefficients["trend"].estimate == pytest.approx(0.1)
    assert exact.coefficients["trend"].low is None


def test_the_format_part_is_unparsed_to_right_minus_right_to_unparsed():
    # Two items go from unparsed to right, one from wrong to right, and one from right to unparsed.
    score = np.array([[[0, 0, 0, 1, 0], [1, 1, 1, 0, 0]]], float)
    parsed = np.array([[[0, 0, 1, 1, 0], [1, 1, 1, 0, 1]]], float)
    gain = format_gain(target_of({"main": score}, parsed={"main": parsed}))
    assert (gain.points, gain.share, gain.parsed_before, gain.parsed_after) == pytest.approx(
        (0.2, 0.5, 0.4, 0.8)
    )
    assert format_gain(target_of({"main": score[:, ::-1]}, parsed={"main": parsed[:, ::-1]})).share is None
