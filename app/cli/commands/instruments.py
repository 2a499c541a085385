"""The standard command, which each instrument with ``help`` in the registry gets."""

from collections.abc import Callable

from shamrun import engine
from shamrun.app import tui
from shamrun.app.cli import output
from shamrun.app.cli.commands import circuit_options as options
from shamrun.app.cli.console import JsonFlag, console, show_json
from shamrun.engine.circuits import Instrument


def standard_command(instrument: Instrument) -> Callable[..., None]:
    """The command that runs an instrument on one model, and prints its summary."""

    def command(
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
        study = options.chosen_study(path, model, run, step)
        prompts = options.chosen_prompts(study, tasks, pairs, count, chat)
        analysed = options.chosen_model(study, model, run, step)
        requests = [engine.circuits.standard_request(instrument, analysed, each) for each in prompts]
        output.follow_analyses(requests)
        summaries = [engine.circuits.summarize_request(request) for request in requests]
        if json:
            results = [summary.document.model_dump(mode="json") for summary in summaries]
            show_json({"model": str(analysed), "results": results})
        else:
            console().print(*map(tui.render_instrument_summary, summaries))

    command.__doc__ = f"{instrument.help}\n\nExample: shamrun {instrument.name} binding-demo --run main/0"
    return command
