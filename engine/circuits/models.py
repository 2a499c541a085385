"""The models that an instrument can analyse: a checkpoint of a study, or a pretrained model."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from shamrun.engine.core import RunId, UserError, hub, join_names
from shamrun.engine.study import (
    BASE_WEIGHTS_HASH,
    DIVERGED_WEIGHTS_HASH,
    ChatVariables,
    RunAttempt,
    StoredEval,
    Study,
    attempt_to_show,
    eval_slot,
)


class FrozenModel(BaseModel):
    """A pydantic model that cannot be changed, and so can be hashed."""

    model_config = ConfigDict(frozen=True)


class NotReadyError(UserError):
    """The study has not yet produced the checkpoint or eval that a request needs."""


class ImpossibleError(NotReadyError):
    """The request can never be answered, as when its run diverged before the checkpoint."""


@dataclass(frozen=True)
class ModelRef:
    """Where a model's weights are on disk: a pinned base model, and optionally a checkpoint of it."""

    name: str
    revision: str
    anchor: Path
    """The folder that a relative name starts from."""
    adapter: Path | None = None
    """The checkpoint's folder, which holds a LoRA adapter or fully trained weights."""
    adapter_hash: str = BASE_WEIGHTS_HASH
    chat_variables: ChatVariables = field(default_factory=ChatVariables)

    @property
    def identity(self) -> str:
        """A string that identifies the weights and the chat template's options, for the keys of results."""
        options = "".join(f" {option}" for option in self.chat_variables.options)
        return f"{self.revision} {self.adapter_hash}{options}"


class PretrainedModel(FrozenModel):
    """A model on the Hub, or in a folder."""

    name: str
    revision: str
    study: None = None
    """Always ``None``, since this model belongs to no study."""

    def ref(self) -> ModelRef:
        """Where its weights are."""
        return ModelRef(self.name, self.revision, Path("/"))

    def __str__(self) -> str:
        return self.name


class Checkpoint(FrozenModel):
    """The model of one run of a study at one training step. Step 0 is the base model."""

    study: Path
    run: RunId
    step: int

    def ref(self) -> ModelRef:
        """Where its weights are. Raises ``NotReadyError`` if the run has not reached this step."""
        study = Study.open(self.study)
        return self.ref_in(study, self.attempt(study))

    def attempt(self, study: Study) -> RunAttempt | None:
        """The training attempt that the weights come from. ``None`` at step 0, or if there is none yet."""
        protocol = study.protocol
        if self.run not in protocol.run_ids:
            raise UserError(f"The study has no run {self.run}. It has {join_names(protocol.run_ids, 12)}.")
        if self.step not in protocol.checkpoints:
            raise UserError(
                f"Step {self.step} is not a checkpoint. Choose {join_names(protocol.checkpoints, 30, 'or')}."
            )
        return attempt_to_show(study.path, study.pinned, self.run) if self.step else None

    def ref_in(self, study: Study, attempt: RunAttempt | None) -> ModelRef:
        """The same as ``ref``, for a caller that has already read the study and the attempt."""
        adapter: Path | None = None
        adapter_hash: str = BASE_WEIGHTS_HASH
        if self.step != 0:
            if attempt is None or self.step not in attempt.record.weights:
                raise NotReadyError(f"{self.run} has not been trained to step {self.step} yet.")
            if attempt.record.weights[self.step] == DIVERGED_WEIGHTS_HASH:
                raise ImpossibleError(
                    f"{self.run} diverged at step {attempt.record.diverged_at}. Choose an earlier step."
                )
            adapter = attempt.checkpoint_path(self.step)
            adapter_hash = attempt.record.weights[self.step]
        return ModelRef(
            name=study.protocol.model.name,
            revision=study.pinned.model_revision,
            anchor=study.path,
            adapter=adapter,
            adapter_hash=adapter_hash,
            chat_variables=ChatVariables.of(study),
        )

    def stored_eval(self, study: Study, outcome: str) -> StoredEval | None:
        """The study's own eval of this checkpoint, if it has one."""
        attempt = self.attempt(study)
        if self.step and (attempt is None or self.step not in attempt.record.weights):
            return None
        return eval_slot(study.path, study.pinned, outcome, attempt, self.step).result()

    def __str__(self) -> str:
        return f"{self.run} step {self.step}" if self.step else "the base model"


AnalysedModel = Checkpoint | PretrainedModel


def pin_pretrained_model(name: str) -> PretrainedModel:
    """Pin the revision of a model that the user names, and download it.

    The download happens here and not in the job, because this process has the user's Hub token.
    """
    if (folder := Path(name).expanduser()).is_dir():
        name = str(folder.resolve())
    revision = hub.pin_model(name, None, Path.cwd(), None)
    hub.fetch_model(name, revision, Path.cwd())
    return PretrainedModel(name=name, revision=revision)
