"""What an eval generates with: transformers or vLLM, behind one face."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from shamrun.engine.core import Progress
from shamrun.engine.model import adapters
from shamrun.engine.model.backends.transformers_generation import Sampling, generate, next_token_log_probs
from shamrun.engine.model.backends.vllm_engine import VllmEngine
from shamrun.engine.model.loading import LanguageModel, Pretrained, load, look_up
from shamrun.engine.model.tokenization import PromptEncoder
from shamrun.engine.study import Invariants, Study


class Sampler(Protocol):
    """Generates answers from checkpoints of one model."""

    pretrained: Pretrained
    encoder: PromptEncoder
    invariants: Invariants
    slots: int
    """The number of checkpoints that it can use at once."""
    batch_size: int
    """The number of answers that it generates at a time."""

    def use(self, *checkpoints: adapters.Weights | None) -> None:
        """Answer with these weights from now on. ``None`` is the base model, which it starts with."""

    def generate(
        self, prompts: Sequence[list[int]], sampling: Sampling, seeds: Sequence[Sequence[int]]
    ) -> list[list[list[int]]]:
        """For each checkpoint in use, one completion of each prompt, with its stop token if it has one."""

    def next_token_log_probs(self, prompts: Sequence[list[int]]) -> list[dict[int, float]]:
        """For each prompt, the log-probabilities of the five likeliest next tokens."""


class Transformers:
    """The sampler that runs the transformers model itself."""

    slots = 1

    def __init__(self, study: Study, pretrained: Pretrained, model: LanguageModel) -> None:
        self.encoder, self.invariants = pretrained.encoder, pretrained.invariants | model.invariants
        self.pretrained, self.batch_size = pretrained, study.protocol.decoding.batch_size
        self._protocol, self._model = study.protocol, model
        self._swapped: tuple[adapters.Trainable, adapters.Weights] | None = None
        """Once there has been a checkpoint: what takes its weights, and the base model's."""

    def use(self, *checkpoints: adapters.Weights | None) -> None:
        (weights,) = checkpoints
        if weights and not self._swapped:
            trained = self._model.trainable(self._protocol.training, 0).eval()
            base = {name: value.to("cpu", copy=True) for name, value in adapters.weights_of(trained).items()}
            self._swapped = trained, base
        if self._swapped:
            adapters.put(self._swapped[0], weights or self._swapped[1])

    def generate(
        self, prompts: Sequence[list[int]], sampling: Sampling, seeds: Sequence[Sequence[int]]
    ) -> list[list[list[int]]]:
        completions = []
        for start in range(0, len(prompts), self.batch_size):
            batch = slice(start, start + self.batch_size)
            completions += generate(self._model, prompts[batch], sampling, seeds[batch])
        return [completions]

    def next_token_log_probs(self, prompts: Sequence[list[int]]) -> list[dict[int, float]]:
        return next_token_log_probs(self._model, prompts, 5)


@contextmanager
def open_sampler(study: Study, progress: Progress) -> Iterator[Sampler]:
    pretrained = look_up(study)
    if study.pinned.backend == "vllm":
        with VllmEngine(study, pretrained, progress) as engine:
            yield engine
    else:
        yield Transformers(study, pretrained, load(study, pretrained))
