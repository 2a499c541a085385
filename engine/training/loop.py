"""The training loop, which takes the steps of several runs in turn and samples their rollouts together.

A decode step reads all of the model's weights, however few sequences it has. So on a GPU the rollouts of
three arms cost far less in one batch than in three. The runs share nothing else but the frozen weights.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from shamrun.engine.core import Preempted, Progress, UserError
from shamrun.engine.model import NotFiniteError, VllmEngine, generate, job_device, memory_capped
from shamrun.engine.training.reward_check import UselessRewardError
from shamrun.engine.training.trainer import Rollouts, SharedPromptTrainer

_LOG = logging.getLogger(__name__)


def train_together(
    trainers: Sequence[SharedPromptTrainer],
    engine: VllmEngine | None,
    progress: Progress,
    ends_as_diverged: Callable[[SharedPromptTrainer], bool] = lambda _: False,
) -> None:
    """Train each to its last step. An error in one run stops that run, and is raised when the others end.

    Numbers that are not finite are no error if ``ends_as_diverged`` takes them as the run's result.
    """
    with memory_capped() if job_device() == "cuda" else nullcontext():
        _train_together(trainers, engine, progress, ends_as_diverged)


def _train_together(
    trainers: Sequence[SharedPromptTrainer],
    engine: VllmEngine | None,
    progress: Progress,
    ends_as_diverged: Callable[[SharedPromptTrainer], bool],
) -> None:
    if len(trainers) > 1:
        for trainer in trainers:
            trainer.keep_own_weights()
    for trainer in trainers:
        trainer.begin()
    total = sum(trainer.state.max_steps for trainer in trainers)
    stopped: dict[SharedPromptTrainer, UserError | Preempted] = {}
    while True:
        progress.report(sum(trainer.state.global_step for trainer in trainers), total)
        running = [each for each in trainers if not each.is_finished and each not in stopped]
        if any(isinstance(cause, Preempted) for cause in stopped.values()):
            running = [each for each in running if each.has_stepped]  # the others have nothing to save
        if not (batch := running[: engine.slots if engine else 1]):
            break
        from_engine = _sample_with_engine(batch, engine) if engine else None
        for k, trainer in enumerate(batch):
            try:
                try:
                    trainer.learn(from_engine[k] if from_engine else _sample(trainer))
                except NotFiniteError:
                    if not ends_as_diverged(trainer):
                        raise
                    trainer.finish_run()
            except UselessRewardError:
                raise
            except (UserError, Preempted) as cause:
                stopped[trainer] = cause
                if isinstance(cause, UserError) and len(running) > 1:
                    _LOG.warning(f"{trainer.args.run_name} has stopped, and the other arms go on. {cause}")
    if causes := [*stopped.values()]:
        # A run that failed fails again when the job resumes, so the others' resuming comes first.
        raise next((cause for cause in causes if isinstance(cause, Preempted)), causes[0])


def _sample_with_engine(trainers: Sequence[SharedPromptTrainer], engine: VllmEngine) -> list[Rollouts]:
    trainers[0].language_model.frozen_layer_cache.forget()
    requests = [trainer.next_prompts() for trainer in trainers]
    engine.follow(*(trainer.weights for trainer in trainers))
    return [Rollouts(*found) for found in engine.generate_with_logprobs(requests, trainers[0].sampling)]


def _sample(trainer: SharedPromptTrainer) -> Rollouts:
    trainer.language_model.frozen_layer_cache.forget()
    prompts, seeds = trainer.next_prompts()
    trainer.activate()
    return Rollouts(generate(trainer.language_model, prompts, trainer.sampling, seeds), None)
