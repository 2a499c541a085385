"""The verdict on scores that come with no study folder."""

import math
from dataclasses import replace

import pandas as pd

from shamrun.engine.core import MAIN, TARGET, UserError
from shamrun.engine.verdict.baselines import baseline_blockers
from shamrun.engine.verdict.blockers import Blocker, missing, no_placebo, shape_blockers
from shamrun.engine.verdict.gate_names import DEFAULT_THRESHOLD
from shamrun.engine.verdict.parsing import format_blockers
from shamrun.engine.verdict.pivot import read_table
from shamrun.engine.verdict.placebos import changed_scores, idle_blockers
from shamrun.engine.verdict.rule import Look, RuleSettings, Verdict, decide
from shamrun.engine.verdict.scores import Scores

_NO_STATUSES = (
    "Scores alone do not say which answers were parsed, so this verdict cannot tell skill from format "
    "unless one of the arms rewards format only. A column named status would say so."
)
_UNVERIFIED = (
    "Scores alone do not show that the runs were alike in all but the reward, that the design was fixed "
    "beforehand, or that the gain depends on the question. None of these has been verified."
)
_EXPORTED = (
    "These scores were exported from a study, and whatever blocked it then blocks them too. That they are "
    "unedited has not been verified."
)


def judge(
    scores: pd.DataFrame,
    *,
    main: str = MAIN,
    target: str = TARGET,
    e_value_threshold: float | None = None,
    onset: int | None = None,
    max_seeds: int | None = None,
) -> Verdict:
    """Judge a table with the columns ``arm, seed, step, outcome, item, score``.

    It may also have ``cluster``, ``sample`` and ``status``. ``main`` names the real arm, and ``target`` the
    trained task. With ``max_seeds``, this is one look of a sequential design, and ``.final`` is false while
    it asks for another seed. A table that was exported from a study has that study's settings by default.
    Raises ``ValueError``, naming the row, if the table cannot be read.
    """
    arranged = read_table(scores, main, target)
    return judge_arranged(arranged, design_for(arranged, e_value_threshold, onset, max_seeds))


def design_for(
    scores: Scores, threshold: float | None, onset: int | None, max_seeds: int | None
) -> RuleSettings:
    """The settings that were given, or else those of the scores' study, or else the defaults."""
    if threshold is not None and not 1 < threshold < math.inf:
        raise UserError(f"The E-value threshold must be above 1, but it is {threshold:g}.")
    if onset is not None and not 0 < onset <= scores.steps[-1]:
        raise UserError(f"The onset must be a step from 1 to {scores.steps[-1]}, but it is {onset}.")
    design = RuleSettings(threshold or DEFAULT_THRESHOLD, onset, max_seeds)
    if study := scores.from_study:
        design = RuleSettings(
            threshold or study.e_value_threshold,
            onset or min(study.onset or 1, scores.steps[-1]),
            study.max_seeds if max_seeds is None else max_seeds,
            dict(study.diverged),
            study.unchanged_arms,
        )
    if design.max_seeds is not None and (seeds := len(scores.seeds.get(MAIN, ()))) > design.max_seeds:
        raise UserError(f"Main has {seeds} seeds, which is more than the design's {design.max_seeds}.")
    return design


def judge_arranged(scores: Scores, design: RuleSettings) -> Verdict:
    blockers = [
        *missing(scores.gaps, "Add those rows, or remove the run, step or item everywhere."),
        *shape_blockers(len(scores.controls), len(scores.steps)),
        *baseline_blockers(scores),
    ]
    if {run.arm for run in scores.runs} == {MAIN}:
        blockers.append(no_placebo("main is the only arm"))
    if study := scores.from_study:
        kinds = {blocker.kind for blocker in study.blockers}
        blockers = [
            *(each.blocker() for each in study.blockers),
            *(blocker for blocker in blockers if blocker.kind not in kinds),
        ]
        notes = [_EXPORTED, *study.notes]
    else:
        notes = [_UNVERIFIED] if scores.target.parsed else [_NO_STATUSES, _UNVERIFIED]
    notes += scores.notes
    main = scores.target.arms.get(MAIN)
    if main is not None and len(main) > 1 and (main == main[0]).all():
        notes.append(
            "Main's seeds have the very same scores. If the seed never reached training, they are one run."
        )
    verdict = decide(scores, design, blockers, lambda look: [] if study else blockers_from_scores(look))
    return replace(verdict, notes=tuple(notes))


def blockers_from_scores(look: Look) -> list[Blocker]:
    """What a study would know from its completions, as far as the scores and their statuses show it."""
    scores = look.screening.scores
    changed = {arm: changed_scores(scores, arm) for arm in scores.placebos}
    return [
        *(
            idle_blockers(changed)
            if not (scores.gaps or look.screening.left_out) or look.screening.placebos
            else []
        ),
        *format_blockers(scores.target, look.screening.placebos, look.gates["placebo"].result == "pass"),
    ]
