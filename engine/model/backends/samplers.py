"""The interface through which evals generate completions, and its implementation with transformers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from shamrun.engine.core import Progress
from shamrun.engine.model import adapters
from shamrun.engine.model.backends.transformers_generation import (
    ModelDecoder,
    SamplingSettings,
    StartDecoder,
    generate_completions,
    next_token_log_probs,
)
from shamrun.engine.model.backends.vllm_engine import VllmEngine
from shamrun.engine.model.loading import (
    LanguageModel,
    PretrainedInfo,
    load_language_model,
    read_pretrained_info,
)
from shamrun.engine.model.tokenization import PromptEncoder
from shamrun.engine.study import Invariants, Study


class Sampler(Protocol):
    """Generates completions from checkpoints of one model. It starts with the base model."""

    pretrained: PretrainedInfo
    encoder: PromptEncoder
    invariants: Invariants
    max_checkpoints: int
    """The maximum number of checkpoints that it can use at once."""
    batch_size: int
    """The number of completions that it generates at a time."""

    def use_checkpoints(self, *checkpoints: adapters.Weights | None) -> None:
        """Generate with these checkpoints from now on. ``None`` is the base model."""

    def generate(
        self, prompts: Sequence[list[int]], sampling: SamplingSettings, seeds: Sequence[Sequence[int]]
    ) -> list[list[list[int]]]:
        """Generate one completion per prompt, for each checkpoint in use. A stop token is included."""

    def next_token_log_probs(self, prompts: Sequence[list[int]]) -> list[dict[int, float]]:
        """For each prompt, the log-probabilities of the five most likely next tokens."""


class TransformersSampler:
    """The ``Sampler`` that runs the transformers model directly, with one checkpoint at a time."""

    max_checkpoints = 1

    def __init__(self, study: Study, pretrained: PretrainedInfo, model: LanguageModel) -> None:
        self.pretrained = pretrained
        self.encoder = pretrained.encoder
        self.invariants = pretrained.invariants | model.invariants
        self.batch_size = study.protocol.decoding.batch_size
        self.start_decoder: StartDecoder = ModelDecoder
        """Replace this to take the logits from more than the one model."""
        self._training = study.protocol.training
        self._model = model
        self._trainable_model: adapters.TrainableModel | None = None
        """The model that checkpoints are loaded into. It is made when the first checkpoint is used."""
        self._base_weights: adapters.Weights = {}
        """The weights that turn ``_trainable_model`` back into the base model."""

    def use_checkpoints(self, *checkpoints: adapters.Weights | None) -> None:
        """Load one checkpoint into the model. ``None`` is the base model."""
        (weights,) = checkpoints
        if weights and self._trainable_model is None:
            model = self._model.make_trainable(self._training, seed=0).eval()
            self._base_weights = {
                name: tensor.to("cpu", copy=True) for name, tensor in adapters.weights_of(model).items()
            }
            self._trainable_model = model
        if self._trainable_model is not None:
            adapters.set_weights(self._trainable_model, weights or self._base_weights)

    def generate(
        self, prompts: Sequence[list[int]], sampling: SamplingSettings, seeds: Sequence[Sequence[int]]
    ) -> list[list[list[int]]]:
        """Generate one completion per prompt. The result has one list, since one checkpoint is in use."""
        completions = []
        for start in range(0, len(prompts), self.batch_size):
            batch = slice(start, start + self.batch_size)
            completions += generate_completions(
                self._model, prompts[batch], sampling, seeds[batch], self.start_decoder
            )
        return [completions]

    def next_token_log_probs(self, prompts: Sequence[list[int]]) -> list[dict[int, float]]:
        """For each prompt, the log-probabilities of the five most likely next tokens."""
        return next_token_log_probs(self._model, prompts, count=5)


@contextmanager
def open_sampler(study: Study, progress: Progress) -> Iterator[Sampler]:
    """Load the study's model with its pinned back end, vLLM or transformers, while this context lasts."""
    pretrained = read_pretrained_info(study)
    if study.pinned.backend == "vllm":
        with VllmEngine(study, pretrained, progress) as engine:
            yield engine
    else:
        yield TransformersSampler(study, pretrained, load_language_model(study, pretrained))
