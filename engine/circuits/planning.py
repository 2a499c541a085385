"""The analyses that a study's protocol plans, and the placebo that they compare main with."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from shamrun.engine.circuits.ablation.request import AblationRequest
from shamrun.engine.circuits.conditions.request import ConditionsRequest
from shamrun.engine.circuits.mediation.request import MediationRequest, mediation_request
from shamrun.engine.circuits.models import Checkpoint
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.prompts import study_prompts
from shamrun.engine.circuits.request import AnalysisRequest
from shamrun.engine.circuits.swapping.request import SwapRequest
from shamrun.engine.core import MAIN, RunId, UserError
from shamrun.engine.protocol import REWARD_KINDS, Protocol, RegenerationPlan
from shamrun.engine.study import Study

REGENERATING_INSTRUMENTS: dict[str, type[ConditionsRequest[Any]]] = {
    "ablate": AblationRequest,
    "swap": SwapRequest,
}
"""The requests of the instruments that generate and grade answers, by the instrument's name."""


def reference_placebo(protocol: Protocol) -> str | None:
    """The placebo arm that circuit analyses compare main with, or ``None`` if there is no placebo.

    It is the first whose reward ignores the answer, or else the first of any kind.
    """
    placebos = protocol.placebos
    for arm in placebos:
        if REWARD_KINDS[protocol.rewards[arm]].is_blind:
            return arm
    return placebos[0] if placebos else None


def planned_analyses(study: Study) -> list[AnalysisRequest[Any]]:
    """The requests that the protocol plans. They are ordered by seed, so one seed is complete early."""
    placebo = reference_placebo(study.protocol)
    arms = [MAIN, placebo] if placebo else [MAIN]
    by_seed: dict[int, list[AnalysisRequest[Any]]] = {seed: [] for seed in study.protocol.seeds}
    for seed, patching in _planned_patching(study, arms):
        by_seed[seed].append(patching)
    for seed, mediation in _planned_mediation(study, arms):
        by_seed[seed].append(mediation)
    for name in REGENERATING_INSTRUMENTS:
        for request in _planned_regeneration(study, name, arms):
            by_seed[request.model.run.seed].append(request)
    return [request for requests in by_seed.values() for request in requests]


def _planned_patching(study: Study, arms: list[str]) -> Iterator[tuple[int, PatchRequest]]:
    """Each planned patching request, with its seed."""
    protocol = study.protocol
    plan = protocol.circuits.patch
    if not plan:
        return
    try:
        prompts = study_prompts(study)
    except UserError:
        # An invalid pairs file is reported when the study starts, and must not block its verdict.
        return
    for seed_index, seed in enumerate(plan.seeds or protocol.seeds):
        for step in reversed(plan.steps or (0, protocol.training.steps)):
            for arm in arms:
                if step == 0 and (seed_index > 0 or arm != MAIN):
                    continue  # step 0 is the same base model in every run
                model = Checkpoint(study=study.path, run=RunId(arm, seed), step=step)
                yield seed, PatchRequest(model=model, prompts=prompts, method=plan.method)


def _planned_mediation(study: Study, arms: list[str]) -> Iterator[tuple[int, MediationRequest]]:
    """Each planned mediation request, with its seed."""
    protocol = study.protocol
    plan = protocol.circuits.mediate
    if not plan:
        return
    for seed in plan.seeds or protocol.seeds[:1]:
        for step in plan.steps or [protocol.training.steps]:
            for arm in arms:
                yield seed, mediation_request(study, RunId(arm, seed), step)


def _planned_regeneration(study: Study, name: str, arms: list[str]) -> Iterator[ConditionsRequest[Any]]:
    """Each planned request of ablate or of swap."""
    protocol = study.protocol
    if plan := getattr(protocol.circuits, name):
        for seed, step, arm in product(
            plan.seeds or protocol.seeds, plan.steps or [protocol.training.steps], arms
        ):
            checkpoint = Checkpoint(study=study.path, run=RunId(arm, seed), step=step)
            yield regeneration_request(study, name, checkpoint)


def regeneration_request(
    study: Study, name: str, checkpoint: Checkpoint, outcome: str | None = None, count: int | None = None
) -> ConditionsRequest[Any]:
    """The request of ablate or of swap for a checkpoint, with the protocol's settings as defaults."""
    plan = getattr(study.protocol.circuits, name) or RegenerationPlan()
    request_type = REGENERATING_INSTRUMENTS[name]
    return request_type(model=checkpoint, outcome=outcome or plan.outcome, count=count or plan.items)
