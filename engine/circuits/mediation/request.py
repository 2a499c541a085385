"""The request for a mediation analysis, and the items that it scores."""

from collections.abc import Sequence
from itertools import groupby

from typing_extensions import override

from shamrun.engine.circuits.mediation.result import MediationResult
from shamrun.engine.circuits.models import AnalysedModel, Checkpoint, FrozenModel, ModelRef, NotReadyError
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.request import METHODS_VERSION, AnalysisRequest
from shamrun.engine.core import MAIN, Digest, RunId, UserError, digest, join_names
from shamrun.engine.protocol import MediatePlan
from shamrun.engine.study import Study, eval_slot
from shamrun.engine.tasks import Item, Message, reasoning_and_answer


class MediationItem(FrozenModel):
    """One item as mediation scores it."""

    name: str
    unit: str
    prompt: str | tuple[Message, ...]
    answers: tuple[str, ...]
    """The right answers or, after reasoning, the one that the trained model gave."""
    reasoning: str = ""


class OutcomeItems(FrozenModel):
    outcome: str
    count: int


class MediationRequest(AnalysisRequest[MediationResult]):
    result_type = MediationResult
    model: AnalysedModel
    """Main's checkpoint, whose gap to the base is the whole of which shares are taken."""
    base: AnalysedModel
    items: OutcomeItems | PromptPairs
    placebo: AnalysedModel | None = None
    """If given, this is the donor in main's place."""

    def cases(self) -> list[MediationItem]:
        if isinstance(self.items, PromptPairs):
            pairs = self.items.pairs[: self.items.keep]
            return [
                MediationItem(
                    name=f"pair {k}", unit=repr(pair.clean), prompt=pair.clean, answers=(pair.answer,)
                )
                for k, pair in enumerate(pairs, 1)
            ]
        assert isinstance(self.model, Checkpoint)
        return _outcome_cases(self.model, self.items)

    @override
    def key(self, weights: ModelRef | None = None) -> Digest:
        identities = [
            self.base.ref().identity,
            (weights or self.model.ref()).identity,
            self.placebo.ref().identity if self.placebo else None,
        ]
        cases = [case.model_dump(mode="json") for case in self.cases()]
        return digest([METHODS_VERSION, self.instrument.name, identities, cases, self.is_chat])

    @property
    @override
    def title(self) -> str:
        return f"{self.instrument.name} {self.placebo or self.model}"

    @property
    @override
    def model_to_load(self) -> AnalysedModel:
        return self.base

    @override
    def models(self) -> list[AnalysedModel]:
        return [self.model, self.placebo] if self.placebo else [self.model]

    @override
    def prerequisites(self) -> Sequence["MediationRequest"]:
        return [self.of_main()] if self.placebo else []

    @property
    def items_name(self) -> str:
        """The name of the task or outcome that it scores."""
        return self.items.name if isinstance(self.items, PromptPairs) else self.items.outcome

    @property
    def is_chat(self) -> bool:
        return isinstance(self.items, PromptPairs) and self.items.chat

    def of_main(self) -> "MediationRequest":
        return self.model_copy(update={"placebo": None})


def _outcome_cases(model: Checkpoint, wanted: OutcomeItems) -> list[MediationItem]:
    """The outcome's first items, in whole clusters."""
    study = Study.open(model.study)
    if wanted.outcome not in study.pinned.outcome_items:
        raise UserError(
            f"The study has no outcome {wanted.outcome}. It has {join_names(study.pinned.outcome_items, 9)}."
        )
    items: list[Item] = []
    for _, cluster in groupby(
        study.items(study.pinned.outcome_items[wanted.outcome]), lambda item: item.unit
    ):
        if len(items) >= wanted.count:
            break
        items += cluster

    def case(item: Item, answers: tuple[str, ...], reasoning: str = "") -> MediationItem:
        return MediationItem(
            name=item.id, unit=" ".join(item.unit), prompt=item.prompt, answers=answers, reasoning=reasoning
        )

    if study.protocol.decoding.max_tokens > 1:
        said = _completions(study, model, wanted.outcome)
        parts = [(item, reasoning_and_answer(item, said[item.id])) for item in items]
        reasoned = [case(item, (found[1],), found[0]) for item, found in parts if found]
        if 2 * len(reasoned) > len(items):
            return reasoned
    if not all(item.answers for item in items):
        raise UserError(
            f"{wanted.outcome} has no reference answers to measure. Name their field in its `answer`."
        )
    spaces = (" " * (isinstance(item.prompt, str) and not item.prompt[-1].isspace()) for item in items)
    return [
        case(item, tuple(space + a for a in item.answers)) for item, space in zip(items, spaces, strict=True)
    ]


def _completions(study: Study, model: Checkpoint, outcome: str) -> dict[str, str]:
    model.ref_in(study, attempt := model.attempt(study))
    if (result := eval_slot(study.path, study.pinned, outcome, attempt, model.step).result()) is None:
        raise NotReadyError(f"{model} has not been evaluated on {outcome} yet.")
    first = result.samples(["item", "completion"]).drop_duplicates("item")
    return dict(zip(first["item"], first["completion"], strict=True))


def mediation_request(
    study: Study, run: RunId, step: int, outcome: str | None = None, count: int | None = None
) -> MediationRequest:
    """Of main or, if the run is a placebo's, of that as a share of main's gap."""
    plan = study.protocol.circuits.mediate or MediatePlan()
    main = Checkpoint(study=study.path, run=RunId(MAIN, run.seed), step=step)
    return MediationRequest(
        model=main,
        base=main.model_copy(update={"step": 0}),
        items=OutcomeItems(outcome=outcome or plan.outcome, count=count or plan.items),
        placebo=None if run.arm == MAIN else main.model_copy(update={"run": run}),
    )
