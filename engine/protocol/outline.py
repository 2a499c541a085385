"""Converts an outline to a protocol, with a placeholder for each value that the user must still give.

An outline is a YAML file that describes a study in prose: its estimand, runs, outcomes and invariants.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from shamrun.engine.core import MAIN, join_names
from shamrun.engine.protocol.arms import PLACEBO_REWARDS, REAL_REWARD, REWARD_KINDS
from shamrun.engine.protocol.document import PLACEHOLDER, Problem, YamlDocument
from shamrun.engine.protocol.schema import PROTOCOL_FORMAT
from shamrun.engine.verdict import DEFAULT_E_VALUE_THRESHOLD

_INVARIANTS_KEY = "invariants_held_fixed_across_all_runs"
_PLACEBO_BY_PATTERN = {REWARD_KINDS[name].outline_pattern: name for name in PLACEBO_REWARDS}
_AUTOMATIC_INVARIANTS = {
    "vllm|back ?end": "the back end and its flags are recorded",
    "decoding|temperature|top.p": "decoding",
    "template": "the prompts are hashed as tokens",
    "item set": "the items are frozen",
    r"\bkl\b": "training.kl_coefficient",
    "group size": "training.group_size",
    "learning rate": "training.learning_rate",
    "step count": "training.steps",
}
"""The invariants that shamrun checks by itself: a pattern for their prose, and how each is held fixed."""


def is_outline(document: YamlDocument) -> bool:
    """Whether a YAML file is an outline rather than a protocol."""
    keys = document.data.keys()
    return "format" not in keys and (_INVARIANTS_KEY in keys or "decision_rule" in keys)


def outline_to_protocol(outline: YamlDocument) -> str:
    """Write the text of a protocol from an outline."""
    runs = _read_list(outline, "runs", dict)
    outcomes = _read_list(outline, "outcomes", dict)
    invariants = _read_list(outline, _INVARIANTS_KEY, str)
    estimand = outline.data.get("estimand") or f"{PLACEHOLDER} the effect that you mean to measure"
    lines = [
        f"# Made from an outline. Fill in each {PLACEHOLDER}; `shamrun check STUDY` lists any that remain.",
        f"format: {PROTOCOL_FORMAT}",
        f"estimand: {_yaml_scalar(estimand)}",
        "\nmodel:",
        f"  name: {PLACEHOLDER} a model on the Hugging Face Hub, or a folder",
        "\n# A study needs at least three seeds to be promoted.",
        "seeds: [0, 1, 2]",
        "\ntraining:",
        f"  task: {PLACEHOLDER} what to train on",
        f"  steps: {PLACEHOLDER} the optimizer steps in each run",
        f"  learning_rate: {PLACEHOLDER} the starting rate, such as 1e-5",
        "  group_size: 8",
        "  kl_coefficient: 0.04",
        "\nruns:",
        *_run_lines(runs),
        "\n# A control needs a baseline between 15% and 85%. Choose it before you see any result.",
        "outcomes:",
        *_outcome_lines(outcomes),
        "\ndecoding:",
        f"  max_tokens: {PLACEHOLDER} the longest answer, in tokens",
        "  temperature: 0",
        "  top_p: 1",
        "  seed: 0",
        "",
        *_invariant_lines(invariants),
        "\n# shamrun tests the outline's four gates with its own rule, which counts the variance "
        "between seeds.",
        "decision:",
        f"  e_value_threshold: {DEFAULT_E_VALUE_THRESHOLD} # set it before you see any result",
    ]
    return "\n".join(lines) + "\n"


def _read_list(outline: YamlDocument, key: str, entry_type: type) -> list[Any]:
    entries = outline.data.get(key, [])
    if not isinstance(entries, list) or not all(isinstance(entry, entry_type) for entry in entries):
        shape = "a section with an id" if entry_type is dict else "a line of text"
        raise outline.error([Problem((key,), f"This must be a list, in which each entry is {shape}.")])
    return entries


def _run_lines(runs: list[dict[str, Any]]) -> Iterator[str]:
    """The entries of ``runs``. A format placebo is added if the outline has none."""
    unknown_reward = f"{PLACEHOLDER} {join_names(PLACEBO_REWARDS, 9, 'or')}"
    rewards = []
    for run in runs:
        name = str(run.get("id") or f"{PLACEHOLDER} a name")
        description = str(run.get("reward") or "")
        reward = REAL_REWARD if name == MAIN else _first_match(_PLACEBO_BY_PATTERN, description)
        rewards.append(reward)
        yield f"  - id: {_yaml_scalar(name)}{_yaml_comment(run.get('purpose'))}"
        yield f"    reward: {reward or unknown_reward}{_yaml_comment(description)}"
    if "format" not in rewards:
        yield "  - id: placebo_format_reward # added, to test whether a gain is only the answer's format"
        yield "    reward: format"


def _outcome_lines(outcomes: list[dict[str, Any]]) -> Iterator[str]:
    for outcome in outcomes:
        name = outcome.get("id") or f"{PLACEHOLDER} a name"
        task = f"{PLACEHOLDER} the items of {outcome.get('task') or 'this outcome'}"
        yield f"  - id: {_yaml_scalar(name)}{_yaml_comment(outcome.get('expect'))}"
        yield f"    task: {_yaml_scalar(task)}"


def _invariant_lines(names: list[str]) -> Iterator[str]:
    """A comment on the invariants that shamrun checks by itself, and a section for the others."""
    automatic_lines = []
    declared_lines = []
    for name in dict.fromkeys(names):
        if how_fixed := _first_match(_AUTOMATIC_INVARIANTS, name):
            automatic_lines.append(f"#   {_one_line(name)}: {how_fixed}")
        else:
            declared_lines.append(f"  {_yaml_scalar(name)}: {PLACEHOLDER} its value")
    if automatic_lines:
        yield "# shamrun holds these invariants fixed for all arms, and checks them:"
        yield from automatic_lines
    if declared_lines:
        yield "# Give the values of these invariants yourself. Each run and eval records them."
        yield "invariants:"
        yield from declared_lines


def _first_match(patterns: dict[str, str], text: str) -> str | None:
    """The value of the first pattern that occurs in the text."""
    for pattern, value in patterns.items():
        if re.search(pattern, text, re.IGNORECASE):
            return value
    return None


def _yaml_scalar(value: object) -> str:
    """A value as one line of YAML, in quotes if it needs them."""
    text = _one_line(value)
    is_safe = re.fullmatch(r"\w[\w @+/.,()-]*", text) and text.lower() != "null"
    return text if is_safe else json.dumps(text, ensure_ascii=False)


def _yaml_comment(value: object) -> str:
    return f" # {_one_line(value)}" if value else ""


def _one_line(value: object) -> str:
    return " ".join(str(value).split())
