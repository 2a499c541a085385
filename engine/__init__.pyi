# The API of this package. Each name is imported when it is first used.

from . import (
    checkpoints as checkpoints,
    circuits as circuits,
    core as core,
    evaluation as evaluation,
    grading as grading,
    jobs as jobs,
    model as model,
    power as power,
    protocol as protocol,
    report as report,
    scores as scores,
    study as study,
    tasks as tasks,
    training as training,
    verdict as verdict,
    views as views,
    workflows as workflows,
)
from .study import load as load
from .tasks import grade as grade
from .verdict import judge as judge
