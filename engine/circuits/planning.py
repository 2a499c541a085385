"""The analyses that a study's protocol plans, and the placebo that they compare main with."""

from collections.abc import Iterator

from shamrun.engine.circuits.mediation.request import MediationRequest, mediation_request
from shamrun.engine.circuits.models import Checkpoint
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.prompts import study_prompts
from shamrun.engine.core import MAIN, RunId, UserError
from shamrun.engine.protocol import REWARD_KINDS, Protocol
from shamrun.engine.study import Study


def reference_placebo(protocol: Protocol) -> str | None:
    """The placebo arm that circuit analyses compare main with, or ``None`` if there is no placebo.

    It is the first whose reward ignores the answer, or else the first of any kind.
    """
    placebos = [arm for arm in protocol.rewards if arm != MAIN]
    for arm in placebos:
        if REWARD_KINDS[protocol.rewards[arm]].is_blind:
            return arm
    return placebos[0] if placebos else None


def planned_analyses(study: Study) -> list[PatchRequest | MediationRequest]:
    """The requests that the protocol plans. They are ordered by seed, so one seed is complete early."""
    placebo = reference_placebo(study.protocol)
    arms = [MAIN, placebo] if placebo else [MAIN]
    by_seed: dict[int, list[PatchRequest | MediationRequest]] = {seed: [] for seed in study.protocol.seeds}
    for seed, patching in _planned_patching(study, arms):
        by_seed[seed].append(patching)
    for seed, mediation in _planned_mediation(study, arms):
        by_seed[seed].append(mediation)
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
