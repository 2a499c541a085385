"""``shamrun scrub`` and ``shamrun discover``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shamrun import engine
from shamrun.app import tui
from shamrun.app.cli import json_models, output
from shamrun.app.cli.commands import circuit_options as options
from shamrun.app.cli.console import JsonFlag, console, say, show, show_json
from shamrun.engine.core import UserError, format_duration, pluralize

if TYPE_CHECKING:
    from shamrun.engine.circuits import DiscoveryRequest, ScrubRequest

_SHOWN_EDGES = 15


def scrub(
    hypothesis: Annotated[
        str,
        typer.Option(
            metavar="FILE_OR_NAME", help="A YAML file, one saved in the study, or all, none, ioi or binding."
        ),
    ],
    path: options.OptionalStudyPath = None,
    run: options.Run = None,
    step: options.Step = None,
    model: options.ModelName = None,
    tasks: options.Tasks = None,
    pairs: options.PairsFile = None,
    count: options.Count = None,
    chat: options.Chat = False,
    json: JsonFlag = False,
) -> None:
    """Test by causal scrubbing whether a hypothesis explains the model's output.

    Example: shamrun scrub --model openai-community/gpt2 --hypothesis ioi --tasks ioi
    """

    study = options.chosen_study(path, model, run, step)
    stated = engine.circuits.find_hypothesis(hypothesis, study.path if study else None)
    tasks = tasks or ([stated.task] if stated.task and not pairs else None)
    prompts = options.chosen_prompts(study, tasks, pairs, count, chat, whole_file=True)
    for each in prompts:
        engine.circuits.check_hypothesis_fits(stated, each)
    subject = options.chosen_model(study, model, run, step)
    requests = [engine.circuits.scrub_request(subject, each, stated, count) for each in prompts]
    say(f"The hypothesis unrolls to {pluralize(stated.runs(), 'run')} of a node for each prompt.", "dim")
    output.follow_analyses(requests)
    if json:
        show_json({"model": str(subject), "results": [*map(json_models.scrub_json, requests)]})
    else:
        for request in requests:
            _show_scrub(request)


def discover(
    path: options.OptionalStudyPath = None,
    run: options.Run = None,
    step: options.Step = None,
    model: options.ModelName = None,
    tasks: options.Tasks = None,
    pairs: options.PairsFile = None,
    count: options.Count = None,
    chat: options.Chat = False,
    threshold: Annotated[
        float,
        typer.Option(
            min=1e-4, max=1, metavar="SHARE", help="Keep an edge that carries this much of the gap."
        ),
    ] = 0.015,
    minutes: Annotated[
        float, typer.Option(min=0, max=1e4, metavar="N", help="The time for exact tests.")
    ] = 8,
    output_file: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default a new TASK-circuit.yaml."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Find a circuit by pruning edges, and write it as a hypothesis for `scrub`.

    Example: shamrun discover --model openai-community/gpt2 --tasks ioi -o ioi-circuit.yaml
    """

    study = options.chosen_study(path, model, run, step)
    prompts = options.chosen_prompts(study, tasks, pairs, count, chat)
    if output_file and (len(prompts) > 1 or output_file.exists()):
        raise UserError(
            f"{output_file} must be a new file, for one task. Choose another name, or leave out -o."
        )
    prompts = prompts if count else [*map(engine.circuits.discovery_prompts, prompts)]
    subject = options.chosen_model(study, model, run, step)
    requests = [
        engine.circuits.DiscoveryRequest(model=subject, prompts=p, threshold=threshold, seconds=60 * minutes)
        for p in prompts
    ]
    output.follow_analyses(requests)
    found = [_write_circuit(request, output_file, json) for request in requests]
    if json:
        show_json({"model": str(subject), "results": found})


def _show_scrub(request: "ScrubRequest") -> None:

    result = request.require_result()
    found = engine.circuits.summarize_scrub(result, request.hypothesis)
    show(f"{request.prompts.name} on {request.model}", "bold")
    console().print(*tui.draw_graph(request.hypothesis), "", sep="\n")
    for sentence in engine.circuits.scrub_sentences(found):
        show(sentence)
    show(f"\n{engine.circuits.SCRUBBING[request.hypothesis.rung]}", "dim")
    show(
        engine.circuits.tried_sentence(
            len(engine.circuits.tried_hypotheses(request.model, request.prompts.family))
        ),
        "dim",
    )
    show(f"Result: {found.result}. {found.reason}\n", "bold")


def _write_circuit(request: "DiscoveryRequest", output_file: Path | None, json: bool) -> dict[str, Any]:

    result = request.require_result()
    text = engine.circuits.as_hypothesis(request, result).to_yaml()
    file = engine.core.write_new_file(
        output_file or Path(f"{Path(request.prompts.name).stem}-circuit.yaml"), text
    )
    heads, untested = engine.circuits.heads_of(result), sum(edge.effect is None for edge in result.edges)
    if not json:
        show(f"{request.prompts.name} on {request.model}, {pluralize(result.prompts, 'pair')}", "bold")
        show(f"{pluralize(len(heads), 'head')}: {' '.join(heads)}")
        show(
            f"{len(result.edges):,} of {result.possible:,} edges are kept, after "
            f"{pluralize(result.tested, 'exact test')} in {format_duration(result.seconds)}. Alone they carry "
            f"{result.faithfulness:.0%} of the gap on these pairs."
        )
        for edge in sorted(result.edges, key=lambda edge: -abs(edge.effect or edge.estimate))[:_SHOWN_EDGES]:
            show(
                f"  {edge.sender:>7} -> {edge.receiver:9} "
                f"{edge.effect or edge.estimate:+.3f}{'' if edge.effect else ' (estimate)'}"
            )
        show(f"{engine.circuits.DISCOVERY}", "dim")
    if untested:
        say(
            f"Time ran out, and {pluralize(untested, 'edge')} rest on the estimate alone. Raise --minutes.",
            "yellow",
        )
    say(f"Wrote {file}. Test it with `shamrun scrub --hypothesis`.")
    return json_models.discovery_json(request.prompts.name, file, result)
