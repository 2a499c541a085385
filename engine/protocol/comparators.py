"""Validates the training settings of a protocol's comparators, and describes how they differ from main's."""

import json
from typing import Any

from pydantic import ValidationError

from shamrun.engine.protocol.document import Problem, YamlDocument
from shamrun.engine.protocol.explain import explain_validation_error
from shamrun.engine.protocol.overrides import dotted_items, overrides_between, with_typed_overrides
from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.protocol.training_settings import RewardSettings


def resolve_comparators(protocol: Protocol, document: YamlDocument) -> Protocol:
    """Replace what each comparator has under ``training`` with its exact differences from main.

    The differences include the defaults that follow from them, such as the alpha of a larger rank.
    """
    data = document.data
    of_main = protocol.training.model_dump(mode="json")
    arms = list(protocol.runs)
    problems: list[Problem] = []
    for k, arm in enumerate(arms):
        if not (arm.role and arm.training):
            continue
        try:
            as_main = Protocol.model_validate(
                data | {"training": with_typed_overrides(data["training"], arm.training)}
            )
        except ValidationError as error:
            problems += [
                problem._replace(location=("runs", k, *problem.location))
                for problem in explain_validation_error(error)
            ]
        else:
            differences = overrides_between(of_main, as_main.training.model_dump(mode="json"))
            arms[k] = arm.model_copy(update={"training": differences or None})
    if problems:
        raise document.error(problems)
    return protocol.model_copy(update={"runs": tuple(arms)})


def describe_differences(protocol: Protocol, comparator: str) -> list[str]:
    """A phrase for each way in which a comparator differs from main, as ``steps: 90 (main: 45)``."""
    of_main = dict(dotted_items(protocol.training.model_dump(mode="json")))
    arm = protocol.arm(comparator)
    phrases = [
        f"{name}: {format_setting(name, value)} (main: {format_setting(name, of_main[name])})"
        for name, value in dotted_items(arm.training or {})
    ]
    return [*phrases, "it was trained elsewhere"] if arm.checkpoints else phrases


def format_setting(name: str, value: Any) -> str:
    """The value of a training setting, for a person to read."""
    if name.rpartition(".")[2] == "rewards":
        rewards = map(RewardSettings.model_validate, value)
        return " + ".join(
            each.name if each.weight == 1 else f"{each.weight:g} {each.name}" for each in rewards
        )
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
