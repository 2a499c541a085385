"""The intervals have their stated coverage, on simulated effects with a known truth."""

import numpy as np
import pytest

from shamrun.engine.circuits.estimates import contrast, differs_from_zero, mean, ratio, studentised_ratio


def test_a_share_of_the_gap_is_a_ratio_of_means():
    assert ratio(np.array([1.0, 1.0]), np.array([1.0, 9.0])).value == pytest.approx(0.2)


@pytest.mark.parametrize("clusters", [8, 40])
def test_the_interval_covers_the_truth_nine_times_in_ten(clusters):
    rng, units = np.random.default_rng(0), np.repeat(np.arange(clusters), 3)
    effects = 1 + rng.normal(size=(1000, clusters))[:, units] + rng.normal(0, 0.3, (1000, len(units)))
    estimate = mean(effects, units)
    assert 0.87 < ((estimate.low < 1) & (estimate.high > 1)).mean() < 0.93


def test_a_gap_of_noise_is_not_distinct():
    rng = np.random.default_rng(0)
    assert np.mean([differs_from_zero(rng.normal(size=24)) for _ in range(1000)]) < 0.025
    assert differs_from_zero(rng.normal(2, 1, 24)) and not differs_from_zero(np.full(24, 1e-6))


@pytest.mark.parametrize("seed_noise", [0.0, 0.1, 0.2, 0.4, 1.0])
def test_seed_noise_is_not_significant_and_a_real_change_is(seed_noise):
    rng, false_alarms = np.random.default_rng(0), []
    for _ in range(200):
        main, placebo = (
            rng.normal(0, seed_noise, (3, 300, 1)) + rng.normal(0, 0.5, (3, 300, 24)) for _ in "ab"
        )
        false_alarms.append(contrast(main, placebo)[1].any())
    assert np.mean(false_alarms) <= 0.1
    main[:, :10] += 1 + 30 * seed_noise
    assert contrast(main, placebo)[1][:10].all()


def test_a_hypothesis_just_at_the_threshold_seldom_passes_though_kls_are_skewed():
    rng = np.random.default_rng(0)
    lows = []
    for _ in range(400):
        empty, kl = rng.lognormal(0, 1, 24), 0.2 * rng.lognormal(0, 1, 24)
        lows.append(studentised_ratio(empty - kl, empty).low[0])
    assert np.mean(np.array(lows) >= 0.8) < 0.1
    assert np.isfinite(studentised_ratio(np.array([0, 0.2, 0.1]), np.array([0, 1.0, 1.0]))).all()
