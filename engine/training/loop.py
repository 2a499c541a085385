"""The training loop, which takes the steps of several runs in turn and samples their rollouts together.

A decode step reads all of the model's weights, however few sequences it has. So on a GPU the rollouts of
three arms cost far less in one batch than in three. Apart from that, the runs share only the frozen weights.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from shamrun.engine.core import Preempted, Progress, UserError
from shamrun.engine.model import NotFiniteError, VllmEngine, cap_gpu_memory, generate_completions, job_device
from shamrun.engine.training.batches import Rollouts
from shamrun.engine.training.reward_check import UselessRewardError
from shamrun.engine.training.trainer import SharedPromptTrainer

_LOG = logging.getLogger(__name__)
_DivergenceHandler = Callable[[SharedPromptTrainer], bool]


def train_together(
    trainers: Sequence[SharedPromptTrainer],
    engine: VllmEngine | None,
    progress: Progress,
    end_as_diverged: _DivergenceHandler = lambda _: False,
) -> None:
    """Train each run to its last step. An error stops only its own run, and is raised when the others end.

    ``end_as_diverged`` is called when a run produces a NaN or an infinity. If it returns true, it has
    recorded that as the run's result, and no error is raised.
    """
    with cap_gpu_memory() if job_device() == "cuda" else nullcontext():
        _run_loop(trainers, engine, progress, end_as_diverged)


def _run_loop(
    trainers: Sequence[SharedPromptTrainer],
    engine: VllmEngine | None,
    progress: Progress,
    end_as_diverged: _DivergenceHandler,
) -> None:
    if len(trainers) > 1:
        for trainer in trainers:
            trainer.copy_adapter()
    for trainer in trainers:
        trainer.begin_run()
    total_steps = sum(trainer.state.max_steps for trainer in trainers)
    runs_at_once = engine.max_checkpoints if engine else 1
    stopped: dict[SharedPromptTrainer, UserError | Preempted] = {}
    while True:
        progress.report(sum(trainer.state.global_step for trainer in trainers), total_steps)
        running = [trainer for trainer in trainers if not trainer.is_finished and trainer not in stopped]
        if any(isinstance(cause, Preempted) for cause in stopped.values()):
            # A run that has started takes one more step, in which it saves. The others have nothing to save.
            running = [trainer for trainer in running if trainer.has_stepped]
        batch = running[:runs_at_once]
        if not batch:
            break
        vllm_rollouts = _sample_with_vllm(batch, engine) if engine else None
        for index, trainer in enumerate(batch):
            try:
                _take_step(trainer, vllm_rollouts[index] if vllm_rollouts else None, end_as_diverged)
            except UselessRewardError:
                raise
            except (UserError, Preempted) as cause:
                stopped[trainer] = cause
                if isinstance(cause, UserError) and len(running) > 1:
                    _LOG.warning(f"{trainer.args.run_name} has stopped, and the other arms continue. {cause}")
    if stopped:
        causes = list(stopped.values())
        # Preemption is raised first, so that the job resumes. A run that failed will then fail again.
        raise next((cause for cause in causes if isinstance(cause, Preempted)), causes[0])


def _take_step(
    trainer: SharedPromptTrainer, rollouts: Rollouts | None, end_as_diverged: _DivergenceHandler
) -> None:
    """Take one step of one run. If there are no rollouts from vLLM, sample them with transformers."""
    try:
        if rollouts is None:
            rollouts = _sample_with_transformers(trainer)
        trainer.take_step(rollouts)
    except NotFiniteError:
        if not end_as_diverged(trainer):
            raise
        trainer.finish_run()


def _sample_with_vllm(trainers: Sequence[SharedPromptTrainer], engine: VllmEngine) -> list[Rollouts]:
    """Sample the next step's rollouts of all these runs, in one batch."""
    trainers[0].language_model.frozen_layer_cache.clear()
    batches = [trainer.next_prompts() for trainer in trainers]
    engine.sync_weights(*(trainer.weights for trainer in trainers))
    results = engine.generate_with_logprobs(batches, trainers[0].sampling)
    return [Rollouts(tokens, logprobs) for tokens, logprobs in results]


def _sample_with_transformers(trainer: SharedPromptTrainer) -> Rollouts:
    """Sample the next step's rollouts of one run."""
    trainer.language_model.frozen_layer_cache.clear()
    prompts, seeds = trainer.next_prompts()
    trainer.activate_adapter()
    tokens = generate_completions(trainer.language_model, prompts, trainer.sampling, seeds)
    return Rollouts(tokens, logprobs=None)
