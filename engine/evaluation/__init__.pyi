# The API of this package. Each name is imported when it is first used.

from .run import (
    DamagedCheckpointError as DamagedCheckpointError,
    evaluate_baseline as evaluate_baseline,
    evaluate_runs as evaluate_runs,
)
