"""What the Circuits pane does with a hypothesis: check it, scrub it and save it."""

import re
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from shamrun.engine.circuits import Hypothesis, NotReadyError, analysis_job_specs, check_hypothesis_fits
from shamrun.engine.core import UserError, write_new_file
from shamrun.engine.jobs import Priority, get_executor
from shamrun.engine.study import Study, layout
from shamrun.engine.views import HeatmapQuery, checkpoints_of_seed, request_at_cursor

_HELD = ExitStack()


def check_hypothesis(query: HeatmapQuery, hypothesis: Hypothesis) -> Hypothesis:
    check_hypothesis_fits(hypothesis, request_at_cursor(Study.open(query.study), query, hypothesis).prompts)
    return hypothesis


def queue_scrubs(query: HeatmapQuery, hypothesis: Hypothesis, everywhere: bool) -> list[int]:
    """The cursor's checkpoint goes ahead of all else. The others wait their turn, latest step first."""
    study = Study.open(query.study)
    here = request_at_cursor(study, query, check_hypothesis(query, hypothesis))
    missing = {here.key(): here}
    for checkpoint in sorted(checkpoints_of_seed(study, query), key=lambda c: -c.step) if everywhere else []:
        with suppress(NotReadyError):
            missing.setdefault((other := here.model_copy(update={"model": checkpoint})).key(), other)
    wanted = [request for request in missing.values() if not request.result()]
    specs = analysis_job_specs([each for each in wanted if each is here], Priority.INTERACTIVE, "asked")
    specs += analysis_job_specs([each for each in wanted if each is not here], Priority.NORMAL, "asked")
    return get_executor().submit(specs)


def save_hypothesis(study: Path, name: str, hypothesis: Hypothesis) -> Path:
    if not re.fullmatch(r"\w[\w -]{0,63}", stem := name.removesuffix(".yaml")):
        raise UserError("Name it with letters, digits, spaces, _ and -.")
    file = layout.hypothesis_file(study, stem)
    file.parent.mkdir(exist_ok=True)
    return write_new_file(file, hypothesis.to_yaml())


@cache
def warm_up() -> None:
    """Have a process ready for jobs, for as long as the caller's lives."""
    _HELD.enter_context(get_executor().keep_ready())
