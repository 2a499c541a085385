"""Predicted power beside the share of simulated studies that the rule itself promotes.

PYTHONPATH=tests python tests/benchmarks/power.py [EXPERIMENTS]
"""

import sys
import time

import numpy as np

from shamrun.engine.power.advice import estimate_power
from support.designs import DESIGNS, simulated_power

experiments, gaps, times = int(sys.argv[1]) if sys.argv[1:] else 2000, [], []
for name, (design, gain) in DESIGNS.items():
    began = time.perf_counter()
    power = estimate_power(
        design, gain, lambda d: d.seeds * (3000 + sum(suite.items for suite in d.outcome_specs.values()))
    )
    times.append(time.perf_counter() - began)
    simulated = simulated_power(design, gain, experiments, np.random.default_rng(1))
    gaps.append(abs(power.promotion - simulated))
    print(f"{name:36} predicted {power.promotion:6.1%} in {times[-1]:.2f} s, simulated {simulated:6.1%}")
print(f"The largest gap is {100 * max(gaps):.1f} points, and the longest prediction took {max(times):.2f} s.")
