"""Drafts the protocol of an audit from a folder of checkpoints that another tool trained."""

import json
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from shamrun.engine.checkpoints import (
    CheckpointFolder,
    FoundRuns,
    find_runs,
    folder_of,
    hub_name,
    open_checkpoint,
    read_json_object,
)
from shamrun.engine.core import UserError, join_names
from shamrun.engine.protocol.document import PLACEHOLDER
from shamrun.engine.protocol.editing import flow_yaml

_MAX_CHECKPOINTS = 8


def draft_audit_protocol(folder: Path) -> str:
    """The text of a protocol whose main arm is the folder's checkpoints. What is unknown is a TODO."""
    found = find_runs(folder)
    if not found:
        raise UserError(
            f"{folder} is not a study, and has no folders such as checkpoint-100 or global_step_100. Name "
            "the folder that holds the training runs."
        )
    runs, last, steps = _first_usable(found)
    log = _read_trainer_log(last)
    settings = {
        "model": _model_name(last) or f"{PLACEHOLDER} the model that the training started from",
        "seeds": list(runs.steps_by_seed),
        "steps": steps[-1],
        "checkpoints": [0, *steps],
        "pattern": runs.pattern,
        **_logged_settings(log),
    }
    values = {name: flow_yaml(value) for name, value in settings.items()}
    values["weights"] = f"lora: {flow_yaml(last.lora_settings)}" if last.is_adapter else "weights: full"
    values["others"] = "".join(
        f"  # Also found: {json.dumps(other.pattern)}, with the seeds {join_names(other.steps_by_seed, 9)}\n"
        for other in found[:10]
        if other != runs
    )
    return Template((files("shamrun.assets") / "audit.yaml").read_text("utf-8")).substitute(values)


def _first_usable(found: list[FoundRuns]) -> tuple[FoundRuns, CheckpointFolder, list[int]]:
    """The first runs whose weights can be read, with a last checkpoint and the steps to evaluate."""
    errors = []
    for runs in found:
        try:
            steps = _shared_steps(runs)
            last = open_checkpoint(folder_of(Path(), runs.pattern, min(runs.steps_by_seed), steps[-1]))
        except UserError as error:
            errors.append(error)
        else:
            return runs, last, steps
    raise errors[0]


def _shared_steps(runs: FoundRuns) -> list[int]:
    """Evenly spaced steps that every seed has. The last is the furthest that any seed reached.

    So a seed that did not finish is reported when the protocol is checked, and does not shorten the others.
    """
    last = max(max(steps) for steps in runs.steps_by_seed.values())
    shared = sorted(set.intersection(*runs.steps_by_seed.values()) | {last})
    count = min(len(shared), _MAX_CHECKPOINTS)
    return [shared[(index + 1) * len(shared) // count - 1] for index in range(count)]


def _model_name(folder: CheckpointFolder) -> str:
    """The base model that an adapter names. A whole model names none, and a relative path is of no use."""
    name = hub_name(folder.base_model)
    return "" if name.startswith(".") else name


def _read_trainer_log(folder: CheckpointFolder) -> list[dict[str, Any]]:
    """The log that TRL saves in a checkpoint. Its settings are in a pickle, which is never read."""
    with suppress(UserError):
        return list(read_json_object(folder.path / "trainer_state.json").get("log_history", []))
    return []


def _logged_settings(log: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings that the log shows for certain, and a TODO for the others."""
    rates = [entry["learning_rate"] for entry in log if "learning_rate" in entry]
    has_kl = not rates or any("kl" in entry for entry in log)
    is_first_step_logged = bool(rates) and log[0].get("step") == 1
    is_constant = len(rates) > 1 and len(set(rates)) == 1
    hint = f", of which the log shows at most {max(rates):.3g}" if rates else ""
    knows_rate = is_first_step_logged or is_constant
    return {
        "learning_rate": max(rates) if knows_rate else f"{PLACEHOLDER} the starting learning rate{hint}",
        "schedule": "constant"
        if is_constant
        else f"{PLACEHOLDER} linear (the default of TRL), cosine or constant",
        "kl_coefficient": f"{PLACEHOLDER} the weight of the KL penalty, which TRL calls beta"
        if has_kl
        else 0,
    }
