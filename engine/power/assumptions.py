"""The baseline and the noise that are assumed until they have been measured. All are fractions of 1."""

DEFAULT_BASELINE = 0.4
"""The base model's accuracy."""
DEFAULT_FLIP_RATE = 0.18
"""The share of items whose score changes in a run with no gain, at the default baseline."""
MAX_FLIP_RATE = 0.46
"""The highest flip rate that can be simulated. At this rate no item has a lasting difficulty."""
DEFAULT_SEED_SD = 0.015
"""The standard deviation of main's final accuracy between seeds."""
DEFAULT_PLACEBO_SEED_SD = 0.035
"""The same for a placebo. In real runs a shuffled arm's was 1.7 to 5.7 points, and main's 0.5 to 1.4."""
CONTROL_SEED_SD_RATIO = 0.5
"""A control's seed SD divided by the target's. It is below 1 because training does not aim at a control."""
