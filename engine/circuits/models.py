"""The models that an instrument can analyse: a checkpoint of a study, or a pretrained model."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from shamrun.engine.core import RunId, UserError, hub, join_names
from shamrun.engine.study import BASE, DIVERGED, Attempt, ChatVariables, Study, attempt_to_show


class FrozenModel(BaseModel):
    """A pydantic model that cannot be changed, and so can be hashed."""

    model_config = ConfigDict(frozen=True)


class NotReadyError(UserError):
    """The study has yet to make what is asked about."""


class DivergedError(NotReadyError):
    """The run diverged before this checkpoint, so it will never exist."""


@dataclass(frozen=True)
class ModelRef:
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


class PretrainedModel(FrozenModel):
    """A model on the Hub, or in a folder."""

    name: str
    revision: str
    study: None = None

    def ref(self) -> ModelRef:
        return ModelRef(self.name, self.revision, Path("/"))

    def __str__(self) -> str:
        return self.name


class Checkpoint(FrozenModel):
    study: Path
    run: RunId
    step: int

    def ref(self) -> ModelRef:
        study = Study.open(self.study)
        return self.ref_in(study, self.attempt(study))

    def attempt(self, study: Study) -> Attempt | None:
        protocol = study.protocol
        if self.run not in protocol.run_ids:
            raise UserError(f"The study has no run {self.run}. It has {join_names(protocol.run_ids, 12)}.")
        if self.step not in protocol.checkpoints:
            raise UserError(
                f"Step {self.step} is not a checkpoint. Choose {join_names(protocol.checkpoints, 30, 'or')}."
            )
        return attempt_to_show(study.path, study.pinned, self.run) if self.step else None

    def ref_in(self, study: Study, attempt: Attempt | None) -> ModelRef:
        base = study.protocol.model.name, study.pinned.model_revision, study.path
        if self.step == 0:
            return ModelRef(*base, chat_variables=ChatVariables.of(study))
        if attempt is None or self.step not in attempt.record.weights:
            raise NotReadyError(f"{self.run} has not been trained to step {self.step} yet.")
        if attempt.record.weights[self.step] == DIVERGED:
            raise DivergedError(
                f"{self.run} diverged at step {attempt.record.diverged_at}. Choose an earlier step."
            )
        return ModelRef(
            *base,
            attempt.checkpoint_path(self.step),
            attempt.record.weights[self.step],
            ChatVariables.of(study),
        )

    def __str__(self) -> str:
        return f"{self.run} step {self.step}" if self.step else "the base model"


AnalysedModel = Checkpoint | PretrainedModel


def pin_pretrained_model(name: str) -> PretrainedModel:
    """Pin a model that the user names, and download it here, where their token is."""
    if (folder := Path(name).expanduser()).is_dir():
        name = str(folder.resolve())
    pinned = hub.pin(name, None, Path.cwd(), None)
    hub.fetch(name, pinned, Path.cwd())
    return PretrainedModel(name=name, revision=pinned)
