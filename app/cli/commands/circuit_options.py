"""The options that the circuit commands share, and the functions that turn them into a model and prompts."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand
from typing_extensions import override

from shamrun import engine
from shamrun.engine.core import MAIN, RunId, UserError

if TYPE_CHECKING:
    from shamrun.engine.circuits import AnalysedModel, Checkpoint, PairSource
    from shamrun.engine.study import Study


OptionalStudyPath = Annotated[
    Path | None,
    typer.Argument(
        metavar="[STUDY]", help="The study's folder. Leave it out with --model.", show_default=False
    ),
]
RunOption = Annotated[
    str | None, typer.Option(metavar="ARM/SEED", help="The run to analyse. By default main's first seed.")
]
StepOption = Annotated[
    int | None, typer.Option(metavar="N", help="The step of the checkpoint to analyse. By default the last.")
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="NAME",
        help="Analyse this model instead of a study: a name on the Hub, or a folder.",
    ),
]
TasksOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME...",
        help="Where to take pairs of prompts from: outcomes of the study, or the built-in tasks ioi, sva, "
        "binding, mirage and antonyms. By default the study's target.",
        show_default=False,
    ),
]
PairsFileOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Your own pairs of prompts: JSON Lines with the keys clean, corrupted, answer and distractor.",
    ),
]
PromptCountOption = Annotated[
    int | None,
    typer.Option(
        "--n-prompts",
        metavar="N",
        min=2,
        max=5000,
        help="How many prompts to use. By default the study's setting, 40 without a study, or all of a file.",
    ),
]
ChatFlag = Annotated[bool, typer.Option("--chat", help="Put each prompt in the model's chat template.")]
_DEFAULT_PROMPT_COUNT = 40
_MULTI_VALUE_OPTIONS = ("--tasks", "--set", "--into", "--head")


class MultiValueCommand(TyperCommand):
    """A command whose options such as ``--tasks`` take several values, which Click cannot do.

    It rewrites ``--tasks ioi sva`` as ``--tasks ioi --tasks sva``. The values end at an option or a study.
    """

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rewritten = []
        current_option = None
        for previous, word in zip(["", *args], args, strict=False):
            if previous in _MULTI_VALUE_OPTIONS:
                current_option = previous
            elif word.startswith("-") or _is_study_argument(word):
                current_option = None
            elif current_option:
                rewritten.append(current_option)
            rewritten.append(word)
        return super().parse_args(ctx, rewritten)


def chosen_study(path: Path | None, model: str | None, run: str | None, step: int | None) -> "Study | None":
    """The study that the options name, or ``None`` if they name a model instead."""
    if bool(path) == bool(model):
        raise UserError("Give either a STUDY, or --model NAME.")
    if model and (run or step is not None):
        raise UserError("--run and --step choose a checkpoint of a study. Leave them out with --model.")
    return engine.study.Study.open(path.resolve()) if path else None


def chosen_model(
    study: "Study | None", model: str | None, run: str | None, step: int | None
) -> "AnalysedModel":
    """The model that the options name: a checkpoint of the study, or else a pretrained model."""
    if study:
        return chosen_checkpoint(study, run, step)
    return engine.circuits.pin_pretrained_model(str(model))


def chosen_checkpoint(study: "Study", run: str | None, step: int | None) -> "Checkpoint":
    """The checkpoint that ``--run`` and ``--step`` name. By default it is the last of main's first seed."""
    protocol = study.protocol
    match = re.fullmatch(r"([^/]+)(?:/(\d{1,10}))?", run or MAIN)
    if not match:
        raise UserError(f"{run} is not a run. Write its arm and seed, as in main/0.")
    arm, seed = match.groups()
    checkpoint = engine.circuits.Checkpoint(
        study=study.path,
        run=RunId(arm, int(seed or protocol.seeds[0])),
        step=protocol.training.steps if step is None else step,
    )
    checkpoint.attempt(study)  # raises an error if the study does not have this run or step
    return checkpoint


def chosen_prompts(
    study: "Study | None",
    tasks: list[str] | None,
    pairs: Path | None,
    count: int | None,
    chat: bool,
    whole_file: bool = False,
) -> "list[PairSource]":
    """The prompts of each task and of the pairs file, or the study's own if neither is given.

    With ``whole_file``, all pairs of a file are read, whatever ``count`` is.
    """
    prompt_sets: list[PairSource] = []
    for task in dict.fromkeys(split_words(tasks)):
        if study:
            prompt_sets.append(engine.circuits.study_prompts(study, task, count, chat))
        else:
            prompt_sets.append(
                engine.circuits.task_prompts(task.lower(), count or _DEFAULT_PROMPT_COUNT, chat)
            )
    if pairs:
        prompt_sets.append(engine.circuits.file_prompts(pairs, None if whole_file else count, chat))
    if prompt_sets:
        return prompt_sets
    if study is None:
        raise UserError("Say what to run it on: --tasks ioi sva, or --pairs FILE.")
    return [engine.circuits.study_prompts(study, None, count, chat, whole_file)]


def split_words(values: list[str] | None) -> list[str]:
    """An option's values, split at spaces and commas."""
    return " ".join(values or []).replace(",", " ").split()


def _is_study_argument(word: str) -> bool:
    """Whether the word is a study's folder. A task's name is a task, even if a study has that name too."""
    return Path(word, engine.study.PROTOCOL_FILE).is_file() and word not in engine.tasks.PAIR_TASKS
