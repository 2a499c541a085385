# The API of this package. Each name is imported when it is first used.

from . import calibration as calibration
from .advice import (
    DESIRED_POWER as DESIRED_POWER,
    PowerEstimate as PowerEstimate,
    estimate_power as estimate_power,
    format_chance as format_chance,
    power_sentences as power_sentences,
)
from .assumptions import (
    CONTROL_SEED_SD_RATIO as CONTROL_SEED_SD_RATIO,
    DEFAULT_BASELINE as DEFAULT_BASELINE,
    DEFAULT_FLIP_RATE as DEFAULT_FLIP_RATE,
    DEFAULT_PLACEBO_SEED_SD as DEFAULT_PLACEBO_SEED_SD,
    DEFAULT_SEED_SD as DEFAULT_SEED_SD,
    MAX_FLIP_RATE as MAX_FLIP_RATE,
)
from .contrast_power import ContrastPower as ContrastPower, estimate_contrast_power as estimate_contrast_power
from .pilot import changed_pilot_arms as changed_pilot_arms, fit_to_pilot as fit_to_pilot
from .prediction import PlannedDesign as PlannedDesign
from .simulation import OutcomeSpec as OutcomeSpec
