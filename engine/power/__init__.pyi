# The API of this package. Each name is imported when it is first used.

from . import calibration as calibration
from .advice import (
    WANTED as WANTED,
    Power as Power,
    percent as percent,
    power_of as power_of,
    sentences as sentences,
)
from .assumptions import (
    BASELINE as BASELINE,
    CONTROL_SHARE as CONTROL_SHARE,
    FLIP_RATE as FLIP_RATE,
    MOST_FLIPS as MOST_FLIPS,
    PLACEBO_SEED_SD as PLACEBO_SEED_SD,
    SEED_SD as SEED_SD,
)
from .pilot import fitted as fitted, trained_arms as trained_arms
from .prediction import PlannedDesign as PlannedDesign
from .simulation import Suite as Suite
