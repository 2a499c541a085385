# The API of this package. Each name is imported when it is first used.

from .check import check_json as check_json
from .circuits import (
    discovery_json as discovery_json,
    mediation_json as mediation_json,
    patching_json as patching_json,
    scrub_json as scrub_json,
)
from .commands import (
    CalibrationJson as CalibrationJson,
    FindingJson as FindingJson,
    JobJson as JobJson,
    MeasureJson as MeasureJson,
    SweepJson as SweepJson,
)
from .verdict import EValuesJson as EValuesJson, verdict_json as verdict_json
