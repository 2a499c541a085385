"""The options that the circuit commands share, and the model and prompts that they choose."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from shamrun import engine
from shamrun.engine.core import MAIN, RunId, UserError

if TYPE_CHECKING:
    from shamrun.engine.circuits import AnalysedModel, Checkpoint, PromptPairs
    from shamrun.engine.study import Study


OptionalStudyPath = Annotated[Path | None, typer.Argument(metavar="[STUDY]", show_default=False)]
Run = Annotated[str | None, typer.Option(metavar="ARM/SEED", help="By default main's first seed.")]
Step = Annotated[int | None, typer.Option(metavar="N", help="A checkpoint. By default the last.")]
ModelName = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME", help="Instead of a study: a model on the Hub, or a folder."),
]
Tasks = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME...", help="Any of ioi, sva, binding, mirage and antonyms.", show_default=False
    ),
]
PairsFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="JSON Lines with clean, corrupted, answer and distractor.")
]
Count = Annotated[
    int | None,
    typer.Option(
        "--n-prompts", metavar="N", min=2, max=5000, help="By default the study's, 40, or a whole file."
    ),
]
Chat = Annotated[bool, typer.Option("--chat", help="Put each prompt in the model's chat template.")]
_DEFAULT_COUNT = 40


class ListingCommand(TyperCommand):
    """Lets ``--tasks``, ``--set`` and ``--into`` take several words, which Click cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread, listing = [], None
        for before, word in zip(["", *args], args, strict=False):
            if before in ("--tasks", "--set", "--into"):
                listing = before
            elif word.startswith("-") or (
                Path(word, engine.study.PROTOCOL_FILE).is_file() and word not in _task_names()
            ):
                listing = None
            elif listing:
                spread.append(listing)
            spread.append(word)
        return super().parse_args(ctx, spread)


def chosen_study(path: Path | None, model: str | None, run: str | None, step: int | None) -> "Study | None":

    if bool(path) == bool(model):
        raise UserError("Give either a STUDY, or --model NAME.")
    if model and (run or step is not None):
        raise UserError("--run and --step choose a checkpoint of a study. Leave them out with --model.")
    return engine.study.Study.open(path.resolve()) if path else None


def chosen_model(
    study: "Study | None", model: str | None, run: str | None, step: int | None
) -> "AnalysedModel":

    return chosen_checkpoint(study, run, step) if study else engine.circuits.pin_pretrained_model(str(model))


def chosen_checkpoint(study: "Study", run: str | None, step: int | None) -> "Checkpoint":

    protocol = study.protocol
    if not (parts := re.fullmatch(r"([^/]+)(?:/(\d{1,10}))?", run or MAIN)):
        raise UserError(f"{run} is not a run. Write its arm and seed, as in main/0.")
    chosen = RunId(parts[1], int(parts[2] or protocol.seeds[0]))
    checkpoint = engine.circuits.Checkpoint(
        study=study.path, run=chosen, step=protocol.training.steps if step is None else step
    )
    checkpoint.attempt(study)  # refuses a run or a step that the study does not have
    return checkpoint


def chosen_prompts(
    study: "Study | None",
    tasks: list[str] | None,
    pairs: Path | None,
    count: int | None,
    chat: bool,
    whole_file: bool = False,
) -> "list[PromptPairs]":

    size = count or (engine.circuits.patch_plan(study.protocol).prompts if study else _DEFAULT_COUNT)
    found = [
        engine.circuits.task_prompts(task.lower(), size, chat) for task in dict.fromkeys(split_words(tasks))
    ]
    found += [engine.circuits.file_prompts(pairs, None if whole_file else count, chat)] if pairs else []
    if not found and study is None:
        raise UserError("Say what to run it on: --tasks ioi sva, or --pairs FILE.")
    return (
        [engine.circuits.study_prompts(study, None, count, chat, whole_file)]
        if study and not found
        else found
    )


def split_words(values: list[str] | None) -> list[str]:
    return " ".join(values or []).replace(",", " ").split()


def _task_names() -> tuple[str, ...]:

    return engine.tasks.PAIR_TASKS
