"""A preflight in sentences, with what it implies for the whole study's time and disk."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shamrun.engine.core import TARGET, format_duration, format_gigabytes, join_names, machine, pluralize
from shamrun.engine.protocol import Task, is_function
from shamrun.engine.study import (
    TRAINING_TASK,
    PreflightResult,
    PreflightStep,
    PreflightTask,
    RunReview,
    Study,
)
from shamrun.engine.views.verdict_summary import Sentence

_SHOWN = 400


@dataclass(frozen=True)
class StudyCost:
    """The estimated time and disk space of the work that is left."""

    hours: float
    hours_at_full_length: float
    """If every completion ran to the token limit."""
    disk_bytes: int


@dataclass(frozen=True)
class PreflightSummary:
    sections: dict[str, list[Sentence]]
    problems: list[str]
    result: PreflightResult
    cost: StudyCost | None


def summarize_preflight(study: Study, found: RunReview, trial: PreflightResult) -> PreflightSummary:
    """Put a preflight's result into sentences, with the time and disk that the whole study would take."""
    protocol = found.proposal.pinned.protocol
    tasks = protocol.tasks | {TRAINING_TASK: protocol.training.task}
    problems, cost = [*trial.problems], None
    sections = {name: [*_task(name, tried, tasks[name])] for name, tried in trial.tasks.items()}
    if (step := trial.step) and not problems:
        sections[TRAINING_TASK] += [*_step(step), *_functions(step, trial.on_written_answers)]
        answers = {name: size * protocol.decoding.samples for name, size in found.proposal.sizes.items()}
        trained = sum(len(job.runs) for job in found.jobs if job.kind == "train")
        evaluated = sum(job.units for job in found.jobs if job.kind == "eval")
        seconds = sum(
            trial.loading_seconds if job.kind == "train" else trial.eval_loading_seconds for job in found.jobs
        )
        # A control is evaluated at only some of the checkpoints.
        later = len(protocol.checkpoints) - 1
        answers = {
            name: count * (len(protocol.steps_of(name)) - 1) // later for name, count in answers.items()
        }
        seconds += evaluated * sum(n * trial.tasks[o].seconds_an_answer for o, n in answers.items())
        seconds += trained * len(protocol.checkpoints) * step.saving_seconds
        least, most = (
            seconds + trained * protocol.training.steps * each
            for each in sorted((step.seconds, step.seconds_at_full_length))
        )
        disk = (trained * (len(protocol.checkpoints) - 1) + 6 * bool(trained)) * step.checkpoint_bytes
        disk += int(evaluated * sum(n * trial.tasks[name].bytes_an_answer for name, n in answers.items()))
        free = shutil.disk_usage(study.path).free
        pinned = found.proposal.pinned
        sections["The whole study"] = [
            Sentence(
                f"It runs on the {machine.device_name()} in {pinned.dtype_here()}, through {pinned.backend}."
            ),
            Sentence(
                f"About {format_duration(least)} at this pace, or {format_duration(most)} if rollouts grow to their limit."
            ),
            Sentence(f"About {format_gigabytes(disk)} of disk, where {format_gigabytes(free)} is free."),
        ]
        if protocol.design.stop_early:
            sections["The whole study"].append(Sentence("That is for all of its seeds. It may stop sooner."))
        if trial.eval_peak_bytes:
            peak = f"Evals take up to {format_gigabytes(trial.eval_peak_bytes)} of GPU memory."
            sections["The whole study"].append(Sentence(peak))
        if disk > free:
            problems.append(
                f"The study needs {format_gigabytes(disk)} of disk, and {format_gigabytes(free)} is free. Free "
                "some, or keep fewer checkpoints."
            )
        cost = StudyCost(least / 3600, most / 3600, disk)
    return PreflightSummary(sections, problems, trial, cost)


def _task(name: str, tried: PreflightTask, task: Task) -> Iterator[Sentence]:
    yield Sentence(f"The model reads {_quoted(tried.prompt)}")
    yield Sentence(f"The longest prompt has {pluralize(tried.longest_prompt, 'token')}.")
    if tried.references:
        said = (
            f"The grader accepts {tried.references_right} of "
            f"{pluralize(tried.references, 'reference answer')}, "
            "written as a model would write them"
        )
        if tried.refused_reference is None:
            yield Sentence(f"{said}.")
        elif is_function(task.grader):
            yield Sentence(
                f"{said}. It refuses the bare {tried.refused_reference!r}, which is fine if "
                "it asks for a form."
            )
        else:
            yield Sentence(
                f"{said}. It refuses {tried.refused_completion!r} for "
                f"{tried.refused_reference!r}. Correct those "
                "answers, cut them with `answer_pattern`, or change the grader.",
                True,
            )
    if not tried.answers:
        return
    cut, unparsed, faults = (tried.shares.get(status, 0.0) for status in ("cut_off", "unparsed", "fault"))
    yield Sentence(
        f"On {pluralize(tried.answers, 'item')} the base model scores {tried.score:.0%}, with {cut:.0%} cut "
        f"off and {unparsed:.0%} unparsed{f', and {faults:.0%} not graded' * bool(faults)}."
    )
    for example in tried.examples:
        expected = f" for {join_names(map(repr, example.expected), 3, 'or')}" if example.expected else ""
        yield Sentence(f"  {example.status.replace('_', ' ')}{expected}: {_quoted(example.completion)}")
    if cut > 0.25:
        yield Sentence(
            "Many answers are cut off, so a shorter answer would look like a better one. Raise max_tokens.",
            True,
        )
    if unparsed > 0.25:
        yield Sentence(
            "Many answers are unparsed, so a gain may be only form. Check the prompt and the grader.", True
        )
    if name != TARGET and not 0.15 <= tried.score <= 0.85:
        yield Sentence("A control has to start between 15% and 85% to pass, and this one may not.", True)


def _step(step: PreflightStep) -> Iterator[Sentence]:
    signals: dict[str, Any] = step.signals
    yield Sentence(
        f"One step takes {format_duration(step.seconds)}. Its rollouts score {signals['true_reward']:.0%}, in "
        f"{signals['completion_length']:.0f} tokens on average, and {signals['no_signal']:.0%} of its "
        "groups have no signal."
    )
    if step.runs_at_once > 1:
        yield Sentence(f"{step.runs_at_once} arms are trained at once, and these times are for each of them.")
    if faults := signals["faults"]:
        yield Sentence(
            f"Grading failed on some rollouts: {join_names(f'{n} {kind}' for kind, n in faults.items())}.",
            True,
        )
    if signals["no_signal"] == 1:
        yield Sentence(
            "Every group's rewards were equal, so this step taught nothing. Check the reward, or "
            "raise group_size.",
            True,
        )
    yield Sentence(
        f"A step at the full {step.tokens_at_full_length:,} tokens takes "
        f"{format_duration(step.seconds_at_full_length)}, and memory peaks at {format_gigabytes(step.peak_bytes)} of "
        f"{format_gigabytes(step.device_bytes)}.",
        step.peak_bytes > 0.95 * step.device_bytes,
    )
    yield Sentence(
        f"Saving a checkpoint and the optimizer's state takes {format_duration(step.saving_seconds)}."
    )


def _functions(step: PreflightStep, on_written: dict[str, dict[str, float]]) -> Iterator[Sentence]:
    """Each reward function's mean on right and on wrong answers."""
    signals: dict[str, Any] = step.signals
    for name, mean in signals["rewards"].items():
        right, wrong = (signals[f"rewards_if_{kind}"].get(name) for kind in ("right", "wrong"))
        said = f"The weighted mean of {name} is {mean:.3g}: {_by_grade(right, wrong)} rollouts."
        if None in (right, wrong) and len(written := on_written.get(name, {})) == 2:
            said += (
                f" It is {_by_grade(written['right'], written['wrong'])} answers that were "
                "written for this test."
            )
        yield Sentence(said)


def _by_grade(right: float | None, wrong: float | None) -> str:
    if right is None or wrong is None:
        return f"there were no {'right' if right is None else 'wrong'}"
    return f"{right:.3g} on right and {wrong:.3g} on wrong"


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 2 * _SHOWN else f"{text[:_SHOWN]} […] {text[-_SHOWN:]}")
