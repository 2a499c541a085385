"""The noise that is assumed where none has been measured."""

BASELINE, FLIP_RATE, SEED_SD = 0.4, 0.18, 0.015
PLACEBO_SEED_SD = 0.035
"""In real runs a shuffled arm's seed SD was 1.7 to 5.7 points, and main's 0.5 to 1.4."""
CONTROL_SHARE = 0.5
"""A control's seed SD, as a share of the target's. Training does not push on it."""
MOST_FLIPS = 0.46
"""At this flip rate no item has a lasting difficulty."""
