"""The one switch that turns every speed-up in this package off."""

import os

SWITCH_VARIABLE = "SHAMRUN_NO_SPEEDUPS"


def speedups_enabled() -> bool:
    """Whether the speed-ups are in use. They are, unless the variable is set to anything but 0."""
    return os.environ.get(SWITCH_VARIABLE, "") in ("", "0")
