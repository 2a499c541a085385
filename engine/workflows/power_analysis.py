"""A protocol's power, from whatever is known of its noise: a pilot, a baseline, or only assumptions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shamrun import engine
from shamrun.engine.core import MAIN, TARGET, UserError, file_stamp, join_names, pluralize, resolve_path
from shamrun.engine.power import BASELINE, CONTROL_SHARE
from shamrun.engine.protocol import REWARD_KINDS, OutcomeSettings, Proposal, Protocol, Task, draw_items
from shamrun.engine.study import (
    PreflightScore,
    ScoresFile,
    Study,
    open_source,
    preflight_scores,
    protocol_blockers,
    take_inventory,
)
from shamrun.engine.tasks import Item, find_templates

if TYPE_CHECKING:  # the workbench holds a forecast, and must not wait for these
    from shamrun.engine.power import PlannedDesign, Power, Suite
    from shamrun.engine.verdict import scores

_BACKWARD = 3
"""Training on a completion costs about this many times as much as generating it for an eval."""


@dataclass(frozen=True)
class Forecast:
    summary: str
    is_weak: bool
    findings: list[str]
    warnings: list[str]
    assumptions: list[str]
    power: "Power"
    assumed: "dict[str, Suite]"
    """The noise that was assumed for each outcome."""


class _Shape(NamedTuple):
    items: int
    units: int
    available: int | None
    """The most that the task could give, where that is known."""


@dataclass(frozen=True)
class _Pilot:
    name: str
    outcomes: "dict[str, scores.Outcome]"
    baselines: dict[str, float]


def forecast(
    path: Path,
    protocol: Protocol,
    gain: float | None = None,
    pilot: Path | None = None,
    proposal: Proposal | None = None,
) -> Forecast | None:
    """``None`` for a design that no number of seeds or items could get promoted."""

    gain = protocol.power.gain if gain is None else gain
    if not 0 < gain <= 1:
        raise UserError(f"A gain lies above 0 and up to 1, but this is {gain:g}. Write 10 points as 0.1.")
    if any(blocker.kind not in ("one_seed", "few_seeds") for blocker in protocol_blockers(protocol)):
        return None
    pilot = pilot or (resolve_path(path, protocol.power.pilot) if protocol.power.pilot else None)
    study = Study.open_frozen(path)
    own = _results_of(study, protocol, "this study's results") if study.versions else _Pilot("", {}, {})
    known = _named_pilot(pilot, protocol) if pilot else own
    tried = preflight_scores(path, protocol)
    tried = {name: found for name, found in tried.items() if name not in known.baselines | own.baselines}
    shapes = {outcome.id: _shape(study, outcome, proposal) for outcome in protocol.outcomes}
    suites = {
        outcome.id: _suite(protocol, outcome, shapes[outcome.id], known, own) for outcome in protocol.outcomes
    }
    suites |= {name: replace(suites[name], baseline=found.score) for name, found in tried.items()}
    design = engine.power.PlannedDesign(
        len(protocol.seeds),
        protocol.checkpoints,
        sum(arm != MAIN and not REWARD_KINDS[reward].is_constant for arm, reward in protocol.rewards.items()),
        suites,
        protocol.decision.e_value_threshold,
        protocol.design.stop_early,
        {name: found.items for name, found in tried.items()}
        | {name: suites[name].items for name in own.baselines},
    )
    room = 1 - suites[TARGET].baseline
    power = engine.power.power_of(design, min(gain, room), lambda grown: _work(protocol, grown))
    warnings = [
        f"The target starts at {1 - room:.0%}, which leaves no room for a gain of {100 * gain:.3g} points."
    ]
    warnings *= gain > room
    for name, outcome in known.outcomes.items():
        if name in suites and outcome.answers_to_an_item != protocol.decoding.samples:
            warnings.append(
                f"In {known.name}, {name} has about {pluralize(outcome.answers_to_an_item, 'answer')} to an "
                f"item, and this protocol has {protocol.decoding.samples}. So its noise carries over only "
                "roughly."
            )
    guessed = [
        name for name in suites if name != TARGET and name not in (*tried, *known.baselines, *own.baselines)
    ]
    condition = f", if {join_names(guessed)} can move: its baseline has not been measured" if guessed else ""
    findings = [*engine.power.sentences(power, condition if power.promotion else "")]
    for planned in protocol.outcomes:
        sizes = [
            (fix.target_items if planned.id == TARGET else fix.control_items) or 0 for fix in power.fixes
        ]
        if (most := shapes[planned.id].available) and max(sizes, default=0) > most:
            findings.append(
                f"{planned.id} has only {most:,} items to draw on, so more would take another task."
            )
    if power.fixes and own.outcomes:
        findings.append(
            "Results exist, so any of these is an amendment that marks the verdict as not pre-registered."
        )
    assumptions = [*_assumptions(protocol, suites, known, own, tried)]
    summary = (
        f"At a gain of {100 * power.gain:.3g}: {engine.power.percent(power.promotion)} chance of promotion"
    )
    summary += ", untried" if guessed else ""
    return Forecast(
        summary,
        power.promotion < engine.power.WANTED,
        findings,
        warnings + power.warnings * (gain <= room or room > 0.05),
        assumptions,
        power,
        suites,
    )


def _work(protocol: Protocol, design: "PlannedDesign") -> float:
    """In completions. The arms' number is left out, since it is the same for every design."""
    training = protocol.training.steps * protocol.training.completions_per_step * _BACKWARD
    items = sum(suite.items * (len(protocol.steps_of(name)) - 1) for name, suite in design.suites.items())
    return design.seeds * (training + items * protocol.decoding.samples)


def _suite(
    protocol: Protocol, outcome: OutcomeSettings, shape: _Shape, pilot: _Pilot, own: _Pilot
) -> "Suite":

    items, units, _ = shape
    share = 1 if outcome.id == TARGET else CONTROL_SHARE
    suite = engine.power.Suite(
        items,
        pilot.baselines.get(outcome.id, BASELINE if outcome.baseline is None else outcome.baseline),
        protocol.power.flip_rate,
        share * protocol.power.seed_sd,
        placebo_seed_sd=share * protocol.power.placebo_seed_sd,
        cluster_size=items / units,
        samples=protocol.decoding.samples if protocol.decoding.temperature else None,
    )
    suite = engine.power.fitted(suite, pilot.outcomes[outcome.id]) if outcome.id in pilot.outcomes else suite
    return replace(suite, baseline=own.baselines.get(outcome.id, suite.baseline))


def _shape(study: Study, outcome: OutcomeSettings, proposal: Proposal | None) -> _Shape:
    """Without a proposal nothing is fetched, since the workbench asks at every edit."""
    task = outcome.task
    file = resolve_path(study.path, task.file) if task.file else None
    if task.builtin or (file and file.exists()):
        return _drawn(task, study.path, file_stamp(file) if file else ())
    if proposal:
        return _of_items(proposal.outcomes[outcome.id], task)
    if study.versions and study.protocol.tasks.get(outcome.id) == task:
        return _of_items(study.items(study.pinned.outcome_items[outcome.id]), task)
    if task.dataset and task.items:
        return _Shape(task.items, task.items, None)
    raise UserError(
        f"The size of {outcome.id} is not known yet. "
        + ("Set its `items`, or run `shamrun check`." if task.dataset else f"There is no file {file}.")
    )


@lru_cache(maxsize=64)
def _drawn(task: Task, folder: Path, _: tuple[int, ...]) -> _Shape:
    is_finite = task.builtin in (None, "antonyms")
    items = draw_items(task.model_copy(update={"items": None}) if is_finite else task, folder)
    return _of_items(items[: task.items], task)._replace(available=len(items) if is_finite else None)


def _of_items(items: list[Item], task: Task) -> _Shape:
    if len(items) < 2:
        raise UserError(f"{task.source} has too few items for an outcome.")
    units = len({item.unit for item in items})
    if not task.builtin and (templates := find_templates(items)) and templates.are_clusters:
        units += templates.count - len(templates.family)
    return _Shape(len(items), units, None if task.items else len(items))


def _named_pilot(path: Path, protocol: Protocol) -> _Pilot:
    source, name = open_source(path), f"the pilot {path.name}"
    if isinstance(source, ScoresFile):
        try:
            outcomes = source.scores().outcomes if MAIN in source.scores().seeds else {}
        except UserError as error:
            raise UserError(
                re.sub("Say which is (.*), with --(.*)\\.", r"In a pilot, name \1 \2.", str(error))
            ) from None
        found = _Pilot(name, outcomes, {key: outcome.rate(MAIN, 0) for key, outcome in outcomes.items()})
    else:
        found = _results_of(source, source.protocol, name)
    if not found.baselines:
        raise UserError(f"The pilot {path} has no whole run of main, and no baseline. Finish it first.")
    return found


def _results_of(study: Study, protocol: Protocol, name: str) -> _Pilot:
    """Those that still speak for a protocol: of the same model, on more or fewer items of the same task."""

    def essence(of: Protocol) -> dict[str, object]:
        return {o.id: (of.model.name, o.task.model_dump(exclude={"items", "seed"})) for o in of.outcomes}

    same = [key for key, task in essence(study.protocol).items() if essence(protocol).get(key) == task]
    inventory = take_inventory(study.path, study.pinned)
    baselines = {
        key: float(engine.study.Scoring(study, key).by_unit(inventory.baselines[key]).mean())
        for key in same
        if key in inventory.baselines
    }
    whole = engine.study.whole_scores(study, inventory)
    return _Pilot(name, {key: whole.outcomes[key] for key in same if MAIN in whole.seeds}, baselines)


def _assumptions(
    protocol: Protocol,
    suites: "dict[str, Suite]",
    pilot: _Pilot,
    own: _Pilot,
    tried: dict[str, PreflightScore],
) -> Iterator[str]:

    yield "Main is taken to gain evenly over training, while the placebos and the controls stay flat."
    for outcome in protocol.outcomes:
        suite, measured = suites[outcome.id], pilot.outcomes.get(outcome.id)
        arms = engine.power.trained_arms(measured) if measured else []
        sham = "" if suite.placebo_seed_sd is None else f" ({100 * suite.placebo_seed_sd:.1f} in a placebo)"
        facts = {
            f"a baseline of {suite.baseline:.0%}": outcome.id in pilot.baselines | own.baselines,
            f"a flip rate of {suite.flips:.0%}": bool(arms),
            f"a seed SD of {100 * suite.seed_sd:.1f} points{sham}": any(len(arm) > 1 for arm in arms),
        }
        parts = []
        if outcome.id in tried:
            facts.pop(baseline := next(iter(facts)))
            parts.append(f"{baseline} from the preflight's {pluralize(tried[outcome.id].items, 'item')}")
        parts += [
            f"{join_names(found)} {how}"
            for how, kind in ((f"from {pilot.name}", True), ("assumed", False))
            if (found := [fact for fact, is_measured in facts.items() if is_measured == kind])
        ]
        size = pluralize(suite.units, "cluster" if suite.units < suite.items else "item")
        yield f"{outcome.id} ({size}): {'; '.join(parts)}."
