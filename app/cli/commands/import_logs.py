"""``shamrun import``, which turns other tools' eval logs into a scores file."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.console import JsonFlag, can_prompt, print_json, print_message, print_result
from shamrun.engine.core import MAIN, TARGET, join_names, pluralize


def import_logs(
    patterns: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE_OR_PATTERN...",
            help="Log files, or quoted patterns in which {arm}, {seed}, {step} and {outcome} stand for parts "
            "of the path.",
            show_default=False,
        ),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The .csv or .csv.gz file to create, or add to."),
    ],
    arm: Annotated[
        str | None, typer.Option(metavar="NAME", help="The logs' arm, if the pattern has no {arm}.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The logs' seed, if the pattern has no {seed}.")
    ] = None,
    step: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="The logs' training step, if the pattern has no {step}."),
    ] = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="NAME", help="The logs' outcome, if the pattern has no {outcome}.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            "--scorer",
            metavar="NAME",
            help="The metric or scorer to import, if a log has several. Repeat it for other outcomes.",
        ),
    ] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter",
            metavar="NAME",
            help="The filter to import, if a log has several. Repeat it for other outcomes.",
        ),
    ] = None,
    main: Annotated[
        str | None, typer.Option(metavar="ARM", help="The arm with the real reward. It is written as main.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="OUTCOME", help="The outcome that training should improve. It is written as target."
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace evals that are already in the file.")
    ] = False,
    trust_items: Annotated[
        bool, typer.Option("--trust-items", help="Match items by their ids, even if their prompts differ.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Make a scores file from the logs of lm-evaluation-harness, Inspect, lighteval or verl.

    Example: shamrun import 'results/{arm}/seed{seed}/step{step}/**/samples_{outcome}_*.jsonl' -o scores.csv
    """
    field_options = {"arm": arm, "seed": seed, "step": step, "outcome": outcome}
    request = engine.scores.importer.ImportRequest(
        patterns=patterns,
        output=output,
        fields={name: value for name, value in field_options.items() if value is not None},
        metrics=metrics or (),
        filters=filters or (),
        main=main,
        target=target,
        replace=replace,
        trust_items=trust_items,
    )
    result = engine.scores.importer.import_logs(request, _ask_to_choose)
    for warning in result.warnings:
        print_message(warning, "yellow")
    values_in_file = {
        name: sorted({getattr(eval_id, name) for eval_id in result.evals}) for name in field_options
    }
    if json:
        measures = {name: json_models.MeasureJson.dump(measure) for name, measure in result.measures.items()}
        print_json(
            {
                "files": result.files,
                "rows": result.rows,
                "held": values_in_file,
                "measures": measures,
                "warnings": result.warnings,
            }
        )
        return
    print_result(
        f"Read {pluralize(result.rows, 'score')} from {pluralize(result.files, 'log')}. {output} now has"
    )
    for name, values in values_in_file.items():
        print_result(f"  {name + 's':9} {join_names(values, 12)}")
    for name, measure in result.measures.items():
        print_result(f"{name} is scored by {measure}.")
    next_command = f"shamrun verdict {shlex.quote(str(output))}"
    if MAIN not in values_in_file["arm"]:
        next_command += " --main ARM"
    if TARGET not in values_in_file["outcome"]:
        next_command += " --target OUTCOME"
    print_message(f"When the file has every eval, run: {next_command}")


def _ask_to_choose(question: str, choices: list[str]) -> str | None:
    """Let the user choose by number or by name. Returns ``None`` if there is no terminal to ask on."""
    if not can_prompt():
        return None
    by_number = {str(number): name for number, name in enumerate(choices, 1)}
    print_message("\n".join([f"{question}:", *(f"  {number}  {name}" for number, name in by_number.items())]))
    while True:
        answer = typer.prompt("Which one", err=True).strip()
        if answer in choices:
            return str(answer)
        if answer in by_number:
            return by_number[answer]
        print_message(f"Give its number, from 1 to {len(choices)}.")
