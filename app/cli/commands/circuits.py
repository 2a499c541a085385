"""``shamrun patch`` and ``shamrun mediate``."""

from typing import TYPE_CHECKING, Annotated

import typer

from shamrun import engine
from shamrun.app.cli import json_models, output
from shamrun.app.cli.commands.circuit_options import (
    Chat,
    Count,
    ModelName,
    OptionalStudyPath,
    PairsFile,
    Run,
    Step,
    Tasks,
    chosen_checkpoint,
    chosen_model,
    chosen_prompts,
    chosen_study,
    split_words,
)
from shamrun.app.cli.console import JsonFlag, console, show_json
from shamrun.engine.core import MAIN, RunId, UserError, join_names

if TYPE_CHECKING:
    from shamrun.engine.circuits import Checkpoint, MediationRequest
    from shamrun.engine.study import Study


def patch(
    path: OptionalStudyPath = None,
    run: Run = None,
    step: Step = None,
    model: ModelName = None,
    tasks: Tasks = None,
    pairs: PairsFile = None,
    count: Count = None,
    chat: Chat = False,
    method: Annotated[
        str | None, typer.Option(metavar="HOW", help="denoise (the default), noise, zero, mean or resample.")
    ] = None,
    members: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PART...", help="Patch these together, such as L9H9 L9H6 L0MLP."),
    ] = None,
    into: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT...", help="Patch only the paths into these: L9H9.q, .k, .v, L9MLP or logits."
        ),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Patch each head, MLP and position of the residual stream, or one set, or paths.

    Example: shamrun patch --model openai-community/gpt2 --tasks ioi sva --n-prompts 40
    """

    study = chosen_study(path, model, run, step)
    how = (method or (engine.circuits.patch_plan(study.protocol).method if study else "denoise")).lower()
    if (known := next((name for name in engine.circuits.PATCH_METHODS if name == how), None)) is None:
        raise UserError(
            f"There is no method {method}. Choose {join_names(engine.circuits.PATCH_METHODS, 9, 'or')}."
        )
    chosen = tuple(map(str, sorted({engine.circuits.Component.named(name) for name in split_words(members)})))
    inputs = tuple(map(str, sorted({engine.circuits.Receiver.named(name) for name in split_words(into)})))
    if chosen and inputs:
        raise UserError("Give either --set or --into.")
    prompts = chosen_prompts(study, tasks, pairs, count, chat)
    subject = chosen_model(study, model, run, step)
    requests = [
        engine.circuits.PatchRequest(model=subject, prompts=each, method=known, members=chosen, into=inputs)
        for each in prompts
    ]
    output.follow_analyses(requests)
    if json:
        show_json(
            {"model": str(subject), "results": [*map(json_models.patching_json, requests)]}, indent=None
        )
    else:
        console().print(*map(output.render_patching, requests))


def mediate(
    path: OptionalStudyPath = None,
    run: Run = None,
    step: Step = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="ID", help="Whose items. By default the target's.")
    ] = None,
    placebo: Annotated[
        str | None,
        typer.Option(metavar="ARM_OR_NAME", help="The placebo's arm or, with --model, its model; or none."),
    ] = None,
    model: ModelName = None,
    base: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --model: what it was trained from.")
    ] = None,
    tasks: Tasks = None,
    pairs: PairsFile = None,
    count: Count = None,
    chat: Chat = False,
    json: JsonFlag = False,
) -> None:
    """Find the components that carry the gain, by moving them between the base and a trained model.

    Example: shamrun mediate binding-demo --run main/0 --step 45
    """

    study = chosen_study(path, model, run, step)
    if bool(base) != bool(model):
        raise UserError("--model and --base go together: the trained model, and what it was trained from.")
    if outcome and (model or tasks or pairs or chat):
        raise UserError(
            "--outcome takes a study's own items. Leave out --model, --tasks, --pairs and --chat."
        )
    if study:
        requests = [_study_mediation(study, chosen_checkpoint(study, run, step), placebo, outcome, count)]
        if tasks or pairs or chat:
            requests = [
                requests[0].model_copy(update={"items": p})
                for p in chosen_prompts(study, tasks, pairs, count, chat)
            ]
    else:
        prompts = chosen_prompts(None, tasks, pairs, count, chat)
        trained, start = (
            engine.circuits.pin_pretrained_model(str(model)),
            engine.circuits.pin_pretrained_model(str(base)),
        )
        sham = engine.circuits.pin_pretrained_model(placebo) if placebo and placebo != "none" else None
        requests = [
            engine.circuits.MediationRequest(model=trained, base=start, items=each, placebo=sham)
            for each in prompts
        ]
    output.follow_analyses([each for request in requests for each in (request.of_main(), request)])
    if json:
        show_json({"results": [*map(json_models.mediation_json, requests)]}, indent=None)
    else:
        console().print(*map(output.render_mediation, requests))


def _study_mediation(
    study: "Study", checkpoint: "Checkpoint", placebo: str | None, outcome: str | None, count: int | None
) -> "MediationRequest":

    if checkpoint.step == 0:
        raise UserError(
            "Step 0 is the base model itself, so there is no gain to carry. Choose a later --step."
        )
    arm, seed = checkpoint.run
    arm = (
        MAIN
        if placebo == "none"
        else placebo or (engine.circuits.reference_placebo(study.protocol) if arm == MAIN else arm) or MAIN
    )
    return engine.circuits.mediation_request(study, RunId(arm, seed), checkpoint.step, outcome, count)
