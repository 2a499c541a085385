"""``shamrun import``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.console import JsonFlag, can_ask, say, show, show_json
from shamrun.engine.core import MAIN, TARGET, join_names, pluralize


def import_logs(
    patterns: Annotated[list[str], typer.Argument(metavar="FILE_OR_PATTERN...", show_default=False)],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="A .csv or .csv.gz file to make, or add to."),
    ],
    arm: Annotated[str | None, typer.Option(metavar="NAME", help="Where the pattern has no {arm}.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Where it has no {seed}.")] = None,
    step: Annotated[int | None, typer.Option(min=0, metavar="N", help="Where it has no {step}.")] = None,
    outcome: Annotated[str | None, typer.Option(metavar="NAME", help="Where it has no {outcome}.")] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric", "--scorer", metavar="NAME", help="Of several. Repeat it for other outcomes."
        ),
    ] = None,
    filters: Annotated[list[str] | None, typer.Option("--filter", metavar="NAME", help="The same.")] = None,
    main: Annotated[str | None, typer.Option(metavar="ARM", help="Write this arm as main.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="OUTCOME", help="Write this outcome as target.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace evals that the file has.")] = False,
    trust_items: Annotated[
        bool, typer.Option("--trust-items", help="Pair items by their ids, though their prompts differ.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Read logs of lm-evaluation-harness or Inspect into a scores file.

    Example: shamrun import 'results/{arm}/seed{seed}/step{step}/**/samples_{outcome}_*.jsonl' -o scores.csv
    """

    given = {"arm": arm, "seed": seed, "step": step, "outcome": outcome}
    fields = {name: value for name, value in given.items() if value is not None}
    request = engine.scores.importer.Request(
        patterns, output, fields, metrics or (), filters or (), main, target, replace, trust_items
    )
    done = engine.scores.importer.import_logs(request, _ask)
    for warning in done.warnings:
        say(warning, "yellow")
    held = {name: sorted({getattr(place, name) for place in done.evals}) for name in given}
    if json:
        measures = {name: json_models.MeasureJson.dump(measure) for name, measure in done.measures.items()}
        show_json(
            {
                "files": done.files,
                "rows": done.rows,
                "held": held,
                "measures": measures,
                "warnings": done.warnings,
            }
        )
        return
    show(f"Read {pluralize(done.rows, 'score')} from {pluralize(done.files, 'log')}. {output} now has")
    for name, values in held.items():
        show(f"  {name + 's':9} {join_names(values, 12)}")
    for name, measure in done.measures.items():
        show(f"{name} is scored by {measure}.")
    flags = " --main ARM" * (MAIN not in held["arm"]) + " --target OUTCOME" * (TARGET not in held["outcome"])
    say(f"Once it has every eval: shamrun verdict {shlex.quote(str(output))}{flags}")


def _ask(question: str, choices: list[str]) -> str | None:
    if not can_ask():
        return None
    say("\n".join([f"{question}:", *(f"  {number}  {name}" for number, name in enumerate(choices, 1))]))
    numbered = {str(number): name for number, name in enumerate(choices, 1)} | {
        name: name for name in choices
    }
    while (answer := typer.prompt("Which one", err=True).strip()) not in numbered:
        say(f"Give its number, from 1 to {len(choices)}.")
    return numbered[answer]
