"""What can be asked of the instruments, and the key under which each answer is kept."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from shamrun.engine.circuits.hypothesis import Hypothesis
from shamrun.engine.circuits.results import Discovered, Mediated, Patched, Scrubbed, find
from shamrun.engine.errors import UserError
from shamrun.engine.files import Digest, digest
from shamrun.engine.protocol.schema import Method
from shamrun.engine.study.chat import ChatVariables
from shamrun.engine.study.evals import slot
from shamrun.engine.study.folder import Study
from shamrun.engine.study.records import BASE, DIVERGED
from shamrun.engine.study.runs import Attempt, attempt_to_show
from shamrun.engine.tasks.graders import reasoning_and_answer
from shamrun.engine.tasks.items import Item, Message
from shamrun.engine.tasks.pairs import Pair
from shamrun.engine.words import RunId, listed

_METHODS_VERSION = 1
"""Part of every key. Raise it when an instrument would give other numbers."""


class NotReadyError(UserError):
    """The study has yet to make what is asked about."""


class DivergedError(NotReadyError):
    """The run diverged before this checkpoint, so it will never exist."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


@dataclass(frozen=True)
class Subject:
    """A model on disk: pinned weights, and perhaps a checkpoint."""

    name: str
    revision: str
    anchor: Path
    """The folder that a relative name starts from."""
    adapter: Path | None = None
    adapter_hash: str = BASE
    chat_variables: ChatVariables = field(default_factory=ChatVariables)

    @property
    def identity(self) -> str:
        return f"{self.revision} {self.adapter_hash}" + "".join(f" {o}" for o in self.chat_variables.options)


class Published(_Frozen):
    """A model on the Hub, or in a folder."""

    name: str
    revision: str
    study: None = None

    def subject(self) -> Subject:
        return Subject(self.name, self.revision, Path("/"))

    def __str__(self) -> str:
        return self.name


class Checkpoint(_Frozen):
    study: Path
    run: RunId
    step: int

    def subject(self) -> Subject:
        study = Study.open(self.study)
        return self.subject_in(study, self.attempt(study))

    def attempt(self, study: Study) -> Attempt | None:
        protocol = study.protocol
        if self.run not in protocol.run_ids:
            raise UserError(f"The study has no run {self.run}. It has {listed(protocol.run_ids, 12)}.")
        if self.step not in protocol.checkpoints:
            raise UserError(
                f"Step {self.step} is not a checkpoint. Choose {listed(protocol.checkpoints, 30, 'or')}."
            )
        return attempt_to_show(study.path, study.pinned, self.run) if self.step else None

    def subject_in(self, study: Study, attempt: Attempt | None) -> Subject:
        base = study.protocol.model.name, study.pinned.model_revision, study.path
        if self.step == 0:
            return Subject(*base, chat_variables=ChatVariables.of(study))
        if attempt is None or self.step not in attempt.record.weights:
            raise NotReadyError(f"{self.run} has not been trained to step {self.step} yet.")
        if attempt.record.weights[self.step] == DIVERGED:
            raise DivergedError(
                f"{self.run} diverged at step {attempt.record.diverged_at}. Choose an earlier step."
            )
        return Subject(
            *base,
            attempt.checkpoint_path(self.step),
            attempt.record.weights[self.step],
            ChatVariables.of(study),
        )

    def __str__(self) -> str:
        return f"{self.run} step {self.step}" if self.step else "the base model"


Model = Checkpoint | Published


class Prompts(_Frozen):
    name: str
    pairs: tuple[Pair, ...]
    keep: int | None = None
    """For a built-in task: keep the first this many that the tokenizer can align. A file's must all align."""
    chat: bool = False

    @property
    def family(self) -> str:
        """What hypotheses are counted under. Renaming or editing a file does not start the count anew."""
        return self.name if self.keep else "pairs files"

    @cached_property
    def hash(self) -> Digest:
        """Of the text alone. Features and positions bear only on a scrub."""
        texts = {"__all__": {"clean", "corrupted", "answer", "distractor"}}
        return digest(self.model_dump(mode="json", include={"keep": True, "chat": True, "pairs": texts}))

    @cached_property
    def hash_with_features(self) -> Digest:
        return digest(self.model_dump(mode="json", exclude={"name": True, "pairs": {"__all__": {"line"}}}))


class Patching(_Frozen):
    kind: Literal["patch"] = "patch"
    model: Model
    prompts: Prompts
    method: Method = "denoise"
    members: tuple[str, ...] = ()
    """A set of components to patch together. With none, every site is patched alone."""
    into: tuple[str, ...] = ()
    """For path patching: the only inputs that see a component's patch."""

    def key(self, subject: Subject | None = None) -> Digest:
        settings = [self.prompts.hash, self.method, self.members, self.into]
        return digest([_METHODS_VERSION, self.kind, (subject or self.model.subject()).identity, *settings])

    def result(self) -> Patched | None:
        return find(self.model.study, self.key(), Patched)


class Scrubbing(_Frozen):
    kind: Literal["scrub"] = "scrub"
    model: Model
    prompts: Prompts
    hypothesis: Hypothesis
    count: int | None = None
    """How many prompts are scored. By default as many as the task's pairs, or a whole file."""

    def key(self) -> Digest:
        prompts = self.prompts.hash_with_features
        return digest(
            [
                _METHODS_VERSION,
                self.kind,
                self.model.subject().identity,
                prompts,
                self.hypothesis.hash,
                self.count,
            ]
        )

    def result(self) -> Scrubbed | None:
        return find(self.model.study, self.key(), Scrubbed)


class Discovery(_Frozen):
    kind: Literal["discover"] = "discover"
    model: Model
    prompts: Prompts
    threshold: float
    seconds: float

    def key(self) -> Digest:
        settings = [self.prompts.hash, self.threshold, self.seconds]
        return digest([_METHODS_VERSION, self.kind, self.model.subject().identity, *settings])

    def result(self) -> Discovered | None:
        return find(self.model.study, self.key(), Discovered)


class Case(_Frozen):
    """One item as mediation scores it."""

    name: str
    unit: str
    prompt: str | tuple[Message, ...]
    answers: tuple[str, ...]
    """The right answers or, after reasoning, the one that the trained model gave."""
    reasoning: str = ""


class OutcomeItems(_Frozen):
    outcome: str
    count: int


class Mediation(_Frozen):
    kind: Literal["mediate"] = "mediate"
    model: Model
    """Main's checkpoint, whose gap to the base is the whole of which shares are taken."""
    base: Model
    items: OutcomeItems | Prompts
    placebo: Model | None = None
    """If given, this is the donor in main's place."""

    def cases(self) -> list[Case]:
        if isinstance(self.items, Prompts):
            pairs = self.items.pairs[: self.items.keep]
            return [
                Case(name=f"pair {k}", unit=repr(pair.clean), prompt=pair.clean, answers=(pair.answer,))
                for k, pair in enumerate(pairs, 1)
            ]
        assert isinstance(self.model, Checkpoint)
        return _outcome_cases(self.model, self.items)

    def key(self) -> Digest:
        weights = [model and model.subject().identity for model in (self.base, self.model, self.placebo)]
        cases = [case.model_dump(mode="json") for case in self.cases()]
        return digest([_METHODS_VERSION, self.kind, weights, cases, self.is_chat])

    def result(self) -> Mediated | None:
        return find(self.model.study, self.key(), Mediated)

    @property
    def is_chat(self) -> bool:
        return isinstance(self.items, Prompts) and self.items.chat

    def of_main(self) -> "Mediation":
        return self.model_copy(update={"placebo": None})


Inquiry = Patching | Mediation | Scrubbing | Discovery


def _outcome_cases(model: Checkpoint, wanted: OutcomeItems) -> list[Case]:
    """The outcome's first items, in whole clusters."""
    study = Study.open(model.study)
    if wanted.outcome not in study.pinned.outcome_items:
        raise UserError(
            f"The study has no outcome {wanted.outcome}. It has {listed(study.pinned.outcome_items, 9)}."
        )
    items: list[Item] = []
    for _, cluster in groupby(
        study.items(study.pinned.outcome_items[wanted.outcome]), lambda item: item.unit
    ):
        if len(items) >= wanted.count:
            break
        items += cluster

    def case(item: Item, answers: tuple[str, ...], reasoning: str = "") -> Case:
        return Case(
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
    model.subject_in(study, attempt := model.attempt(study))
    if (result := slot(study.path, study.pinned, outcome, attempt, model.step).result()) is None:
        raise NotReadyError(f"{model} has not been evaluated on {outcome} yet.")
    first = result.samples(["item", "completion"]).drop_duplicates("item")
    return dict(zip(first["item"], first["completion"], strict=True))
