"""The base class of the requests that circuit instruments answer."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

from shamrun import engine
from shamrun.engine.circuits.descriptions import InstrumentSummary
from shamrun.engine.circuits.models import (
    AnalysedModel,
    Checkpoint,
    FrozenModel,
    ImpossibleError,
    ModelRef,
    NotReadyError,
)
from shamrun.engine.circuits.prompts import PairSource
from shamrun.engine.circuits.registry import INSTRUMENTS, Instrument
from shamrun.engine.circuits.storage import StoredResult, load_result
from shamrun.engine.core import Digest, RunId, UserError, digest, hub

METHODS_VERSION = 1
"""Part of every result's key. Raise it when an instrument would give other numbers."""
ResultT = TypeVar("ResultT", bound=StoredResult)


class AnalysisRequest(FrozenModel, Generic[ResultT]):
    """What to compute with one instrument on one model. Its result is stored under its ``key``."""

    result_type: ClassVar[type[StoredResult]]
    model: AnalysedModel

    @property
    def instrument(self) -> Instrument:
        """The instrument that answers this request."""
        by_class = {instrument.request_class: instrument for instrument in INSTRUMENTS.values()}
        return by_class[type(self).__name__]

    @property
    def title(self) -> str:
        """The title of its job."""
        return f"{self.instrument.name} {self.model}"

    @property
    def model_to_load(self) -> AnalysedModel:
        """The model that is loaded before the instrument runs."""
        return self.model

    def models(self) -> list[AnalysedModel]:
        """Every model whose weights it reads."""
        return [self.model]

    def prerequisites(self) -> Sequence["AnalysisRequest[Any]"]:
        """The requests whose results this one reads. Its job computes them first if they are missing."""
        return []

    def key_parts(self) -> list[object]:
        """Everything besides the model's weights that decides the result, as plain JSON values."""
        raise NotImplementedError

    def key(self, weights: ModelRef | None = None) -> Digest:
        """The hash that names the result. ``weights`` gives the key for another model instead."""
        identity = (weights or self.model.ref()).identity
        return digest([METHODS_VERSION, self.instrument.name, identity, *self.key_parts()])

    def result(self) -> ResultT | None:
        """The stored result, or ``None``. Raises ``NotReadyError`` if the checkpoint does not exist yet."""
        return cast(ResultT | None, load_result(self.model.study, self.key(), self.result_type))

    def require_result(self) -> ResultT:
        """The stored result, once its job has finished."""
        if (result := self.result()) is None:
            raise UserError("The study or the queue changed while this ran. Try again.")
        return result

    def has_result(self) -> bool:
        """Whether the result is stored."""
        with suppress(NotReadyError):
            return self.result() is not None
        return False

    def is_outdated(self, result: ResultT) -> bool:
        """Whether a stored result lacks something that a new one would have. It is shown until replaced."""
        return False

    def needs_computing(self) -> bool:
        """Whether the result is missing or outdated."""
        with suppress(NotReadyError):
            result = self.result()
            return result is None or self.is_outdated(result)
        return True

    def is_impossible(self) -> bool:
        """Whether it can never be computed, as for a checkpoint that its run never reached."""
        try:
            self.key()
        except NotReadyError as error:
            return isinstance(error, ImpossibleError)
        return False

    def memory_to_start(self) -> int:
        """The free GPU memory that its job waits for. This fetches the model, with the user's token."""
        return engine.model.sizing.memory_to_start(self.fetch_base_model(), "float32")

    def fetch_base_model(self) -> Path:
        """The folder of the model that its job loads first."""
        model = self.model_to_load
        if isinstance(model, Checkpoint):  # it may not be trained yet
            model = model.model_copy(update={"step": 0})
        base = model.ref()
        return hub.fetch_model(base.name, base.revision, base.anchor)

    def trained_runs(self) -> list[RunId]:
        """The runs that must be trained before it can be computed."""
        return [model.run for model in self.models() if isinstance(model, Checkpoint) and model.step]


class PairsRequest(AnalysisRequest[ResultT], Generic[ResultT]):
    """A request to run an instrument on pairs of prompts."""

    prompts: PairSource

    def key_parts(self) -> list[object]:
        """The hash of the prompts. A subclass adds its own settings."""
        return [self.prompts.hash]


def standard_request(
    instrument: Instrument, model: AnalysedModel, prompts: PairSource
) -> AnalysisRequest[Any]:
    """The request of an instrument that needs only a model and prompts."""
    return instrument.request_type().model_validate({"model": model, "prompts": prompts})


def summarize_request(request: AnalysisRequest[Any]) -> InstrumentSummary:
    """The summary of the stored result of a standard instrument's request."""
    return request.instrument.summary_function()(request, request.require_result())
