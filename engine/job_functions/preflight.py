"""The job that tries a protocol before it is frozen.

It does a little of everything that the study will do: steps of training, a save, and evals of the saved
checkpoint with the sampler that evals use.
"""

import gc
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from transformers import TrainerCallback, TrainerState

from shamrun.engine.core import MAIN, NeedsMemoryError, Preempted, Progress, RunId, UserError, write_text
from shamrun.engine.grading import Scorer, as_a_model_writes, graded
from shamrun.engine.model import (
    PromptEncoder,
    Sampler,
    Sampling,
    adapters,
    ask,
    card_bytes,
    job_device,
    open_sampler,
)
from shamrun.engine.protocol import GRADER, Decoding, is_function
from shamrun.engine.study import (
    PREFLIGHT_RESULT_FILE,
    PREFLIGHT_SCRATCH,
    TRAINING_TASK,
    Answer,
    PreflightExample,
    PreflightResult,
    PreflightStep,
    PreflightTask,
    Study,
    runs_in_one_job,
)
from shamrun.engine.tasks import Item, thinking
from shamrun.engine.training import (
    RewardFunction,
    SharedPromptTrainer,
    TrainingSetup,
    prompt_order,
    train_together,
    write_state,
)

_ANSWERS, _REFERENCES, _EXAMPLES = 32, 500, 3
_CHECKPOINT = "checkpoint"


def run_preflight(progress: Progress, path: str, original: str) -> None:
    study = Study.open_frozen(Path(path), Path(original))
    after_training, stages = (
        study.path / PREFLIGHT_SCRATCH / PREFLIGHT_RESULT_FILE,
        len(study.pinned.outcome_items) + 2,
    )
    if not after_training.exists():
        progress.report(0, stages)
        write_text(after_training, _try_training(study, progress).model_dump_json())
        if study.pinned.backend == "vllm":  # a process has room for one engine, so the job goes on in another
            raise Preempted
        gc.collect()
    trial = PreflightResult.model_validate_json(after_training.read_bytes())
    _try_evals(trial, study, progress, stages)
    if TRAINING_TASK in trial.tasks:  # it is shown last
        trial.tasks[TRAINING_TASK] = trial.tasks.pop(TRAINING_TASK)
    write_text(study.path / PREFLIGHT_RESULT_FILE, trial.model_dump_json())
    shutil.rmtree(study.path / PREFLIGHT_SCRATCH)


def _try_training(study: Study, progress: Progress) -> PreflightResult:
    trial, began, seed = PreflightResult(), time.monotonic(), study.protocol.seeds[0]
    runs = runs_in_one_job(study.pinned, "train", RunId(MAIN, seed))
    with _noting(trial), TrainingSetup(study, seed, len(runs), progress) as setup:
        trial.loading_seconds = time.monotonic() - began
        reward_functions = {run.arm: setup.reward_function(run.arm) for run in runs}
        with _noting(trial, TRAINING_TASK):
            _try_task(
                trial, TRAINING_TASK, setup.pretrained.encoder, reward_functions[MAIN].scorer, setup.items, 0
            )
        _try_functions(trial, study, setup)
        if not trial.problems:
            with _noting(trial, TRAINING_TASK):
                trial.step = _try_steps(study, setup, reward_functions)
    return trial


def _try_evals(trial: PreflightResult, study: Study, progress: Progress, stages: int) -> None:
    """The checkpoint has learned nothing, so its answers are the base model's at a checkpoint's cost."""
    began, decoding, on_gpu = time.monotonic(), study.protocol.decoding, torch.cuda.is_available()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with _noting(trial), open_sampler(study, progress) as sampler, Scorer(study) as scorer:
        sampler.use(adapters.read_weights(study.path / PREFLIGHT_SCRATCH / _CHECKPOINT))
        trial.eval_loading_seconds = time.monotonic() - began
        for done, (name, pinned) in enumerate(study.pinned.outcome_items.items(), 2):
            progress.report(done, stages)
            with _noting(trial, name):
                items = study.items(pinned)
                _try_task(trial, name, sampler.encoder, scorer, items, decoding.max_tokens)
                if on_gpu:
                    _try_largest_batch(sampler, items, decoding, study.pinned.backend)
                _try_answers(trial.tasks[name], sampler, scorer, items, study)
        trial.eval_peak_bytes = torch.cuda.max_memory_reserved() if on_gpu else 0


@contextmanager
def _noting(trial: PreflightResult, stage: str = "") -> Iterator[None]:
    """A problem ends its stage, and the other stages are still tried."""
    try:
        yield
        return
    except NeedsMemoryError:
        raise
    except UserError as error:
        problem = f"{stage}: {error}" if stage else str(error)
    except torch.OutOfMemoryError:
        fix = "Lower max_tokens, or use a smaller model." if stage else "Use a smaller model."
        problem = f"{stage or 'loading'}: The GPU ran out of memory. {fix}"
    if problem not in trial.problems:
        trial.problems.append(problem)


def _try_task(
    trial: PreflightResult,
    name: str,
    encoder: PromptEncoder,
    scorer: Scorer,
    items: list[Item],
    max_tokens: int,
) -> None:
    prompts, _ = encoder.prepare(items, max_tokens)
    found = trial.tasks[name] = PreflightTask(
        prompt=encoder.tokenizer.decode(prompts[0]), longest_prompt=max(map(len, prompts))
    )
    answers = [_written(encoder, item, item.answers[0]) for item in items[:_REFERENCES] if item.answers]
    # The user's own grader may well fail on a bare answer, which says nothing of real ones.
    scorer.allow_for(10**9 if is_function(items[0].grader) else len(answers))
    refused = [a for a, grade in zip(answers, scorer.grades(answers), strict=True) if grade.status != "right"]
    found.references, found.references_right = len(answers), len(answers) - len(refused)
    if refused:
        found.refused_reference, found.refused_completion = (
            refused[0].item.answers[0][:200],
            refused[0].text[:200],
        )


def _written(encoder: PromptEncoder, item: Item, reference: str) -> Answer:
    """A completion that gives this answer. A pattern is dropped, since its form cannot be made up."""
    text = as_a_model_writes(item, reference)
    text = f"</think>{text}" if thinking.is_opened_by(item.prompt) else text
    return encoder.answer_from_text(item.model_copy(update={"pattern": None}), text)


def _try_functions(trial: PreflightResult, study: Study, setup: TrainingSetup) -> None:
    """Call each reward function on right and wrong answers. An error in one does not hide the others."""
    items, encoder = setup.items[:16], setup.pretrained.encoder
    others = [item.answers[0] for item in items if item.answers]
    right = [_written(encoder, item, item.answers[0]) for item in items if item.answers]
    wrong = [
        _written(encoder, item, next((other for other in others if other not in item.answers), "0"))
        for item in items
    ]
    for reward in study.protocol.training.rewards:
        if reward.function != GRADER:
            with _noting(trial, TRAINING_TASK), Scorer(study) as scorer:
                values = scorer.try_function(reward, [*right, *wrong])
                parts = {"right": values[: len(right)], "wrong": values[len(right) :]}
                known = {kind: part[~np.isnan(part)] for kind, part in parts.items()}
                trial.on_written_answers[reward.name] = {
                    kind: float(part.mean()) for kind, part in known.items() if len(part)
                }


def _try_answers(
    found: PreflightTask, sampler: Sampler, scorer: Scorer, items: list[Item], study: Study
) -> None:
    decoding = study.protocol.decoding.model_copy(update={"samples": 1})
    # vLLM refills its batch as answers end, so its pace shows only over more than one batch.
    batches = 2 if study.pinned.backend == "vllm" else 1
    few, began = items[: max(_ANSWERS, batches * sampler.batch_size)], time.monotonic()
    (answers,) = ask(sampler, few, decoding)
    samples = graded(scorer, answers, 1, len(items))
    found.answers, found.score = (
        len(few),
        float(samples["score"].fillna(samples["score"].mean()).fillna(0).mean()),
    )
    found.seconds_an_answer = (time.monotonic() - began) / len(few)
    found.bytes_an_answer = 10 + float(samples["completion"].str.len().mean()) / 3
    found.shares = samples["status"].value_counts(normalize=True).to_dict()
    unlike = samples.assign(repeat=samples.duplicated("status")).sort_values("repeat", kind="stable")
    found.examples = [
        PreflightExample(completion=row.completion, expected=list(few[row.Index].answers), status=row.status)
        for row in unlike.head(_EXAMPLES).itertuples()
    ]


def _try_largest_batch(sampler: Sampler, items: list[Item], decoding: Decoding, backend: str) -> None:
    """Reach the peak of memory. It also has a GPU compile its kernels before any time is measured."""
    prompts = sorted(sampler.encoder.prepare(items, decoding.max_tokens)[0], key=len)
    batch = [prompt for prompt in prompts for _ in range(decoding.samples)][-sampler.batch_size :]
    tokens = min(2, decoding.max_tokens) if backend == "vllm" else decoding.max_tokens  # its cache is fixed
    sampling = Sampling(tokens, decoding.temperature, decoding.top_p, decoding.top_k, stops=False)
    sampler.generate(batch, sampling, [[0]] * len(batch))


class _TrialSteps(TrainerCallback):
    """Sets up one run's steps, and notes when each ends.

    On a GPU a short step comes first, in which kernels are compiled. Then comes a real step. The last has
    the longest prompts, no completion may stop, and every group has a signal.
    """

    def __init__(self, reward_function: RewardFunction, warms_up: bool) -> None:
        self.reward_function, self.kinds = reward_function, ["short", "real", "full"][not warms_up :]
        self.trainer: SharedPromptTrainer
        self.signals: dict[str, Any] = {}
        self.seconds: dict[str, float] = {}
        self.saves_in: Path | None = None

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        for name, parameter in parts["model"].named_parameters():
            if "lora_B" in name:  # steps cost less until an adapter acts, which would flatter the pace
                parameter.data += 1e-12
        self._sampling, self._masks = self.trainer.sampling, self.trainer.masks_truncated
        self._prepare(self.kinds[0])

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        kind = self.kinds[state.global_step - 1]
        self.seconds[kind] = time.monotonic() - self._began
        if kind == "real":
            self.signals = self.reward_function.signals
        if kind != "full":
            self._prepare(self.kinds[state.global_step])

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        if self.saves_in:
            began, weights = time.monotonic(), adapters.weights_of(parts["model"])
            write_state(self.saves_in / "resume", weights, parts["optimizer"], parts["lr_scheduler"], [])
            shutil.rmtree(self.saves_in / _CHECKPOINT, ignore_errors=True)  # of a try that was killed
            adapters.save_checkpoint(parts["model"], weights, self.saves_in / _CHECKPOINT)
            self.seconds["save"] = time.monotonic() - began

    def _prepare(self, kind: str) -> None:
        is_real, limit = kind == "real", self._sampling.max_tokens
        tokens = min(8, limit) if kind == "short" else limit
        self.trainer.sampling = replace(self._sampling, max_tokens=tokens, stops=is_real)
        self.trainer.masks_truncated = self._masks and is_real
        self.trainer.reward_funcs[0] = self.reward_function.reward if is_real else _alternating_reward
        self._began = time.monotonic()


def _alternating_reward(completions: list[Any], **_: Any) -> list[float]:
    return [k % 2 for k in range(len(completions))]


def _try_steps(
    study: Study, setup: TrainingSetup, reward_functions: dict[str, RewardFunction]
) -> PreflightStep:
    """Train as many arms at once as the study will, with a learning rate of zero, and save one."""
    training, on_gpu, folder = study.protocol.training, job_device() == "cuda", study.path / PREFLIGHT_SCRATCH
    arms = sorted(reward_functions, key=lambda arm: arm != MAIN)[: setup.engine.slots if setup.engine else 1]
    steps = [_TrialSteps(reward_functions[arm], on_gpu) for arm in arms]
    longest = sorted(range(len(setup.items)), key=lambda k: -len(setup.prompts[k]))
    order = prompt_order(setup.items, training.prompts_per_step, 0) * (len(steps[0].kinds) - 1)
    order += [longest[k % len(longest)] for k in range(training.prompts_per_step)]
    for arm, each in zip(arms, steps, strict=True):
        settings = {"max_steps": len(each.kinds), "learning_rate": 0.0, "run_name": arm}
        each.trainer = setup.trainer(order, each.reward_function, each, folder, **settings)
    steps[-1].saves_in = folder
    train_together([each.trainer for each in steps], setup.engine, Progress())
    host_peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return PreflightStep(
        saving_seconds=steps[-1].seconds["save"],
        seconds=steps[-1].seconds["real"] / len(steps),
        signals=steps[0].signals,
        seconds_at_full_length=steps[-1].seconds["full"] / len(steps),
        tokens_at_full_length=len(setup.prompts[longest[0]]) + (training.max_tokens or 0),
        peak_bytes=torch.cuda.max_memory_allocated() if on_gpu else host_peak,
        device_bytes=card_bytes() if on_gpu else psutil.virtual_memory().total,
        checkpoint_bytes=sum(tensor.nbytes for tensor in adapters.weights_of(setup.trained).values()),
        runs_at_once=len(steps),
    )
