"""A study's inquiries: those that its protocol names, and the settings that any others start from."""

from contextlib import suppress

from shamrun.engine.circuits.mediation.request import MediationRequest, mediation_request
from shamrun.engine.circuits.models import Checkpoint
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.prompts import (
    study_prompts,
)
from shamrun.engine.core import MAIN, RunId, UserError
from shamrun.engine.protocol import REWARD_KINDS, Protocol
from shamrun.engine.study import Study


def reference_placebo(protocol: Protocol) -> str | None:
    """The first that trains with no regard to the answer or, failing that, the first of any kind."""
    placebos = [arm for arm in protocol.rewards if arm != MAIN]
    return next(
        (arm for arm in placebos if REWARD_KINDS[protocol.rewards[arm]].is_blind),
        placebos[0] if placebos else None,
    )


def planned_analyses(study: Study) -> list[PatchRequest | MediationRequest]:
    """The first seed's come first, so that there is soon something to look at."""
    protocol = study.protocol
    arms, last = [MAIN, *filter(None, [reference_placebo(protocol)])], protocol.training.steps
    by_seed: dict[int, list[PatchRequest | MediationRequest]] = {seed: [] for seed in protocol.seeds}
    prompts = None
    with suppress(
        UserError
    ):  # a run names a faulty pairs file when it starts, and must not lose its verdict to one
        prompts = study_prompts(study) if protocol.circuits.patch else None
    if prompts and (patch := protocol.circuits.patch):
        for number, seed in enumerate(patch.seeds or protocol.seeds):
            for step in reversed(patch.steps or (0, last)):
                for arm in arms if step else arms[: number == 0]:
                    model = Checkpoint(study=study.path, run=RunId(arm, seed), step=step)
                    by_seed[seed].append(PatchRequest(model=model, prompts=prompts, method=patch.method))
    if mediate := protocol.circuits.mediate:
        for seed in mediate.seeds or protocol.seeds[:1]:
            by_seed[seed] += [
                mediation_request(study, RunId(a, seed), s) for s in mediate.steps or [last] for a in arms
            ]
    return [request for requests in by_seed.values() for request in requests]
