"""Turns the outline of a study, whose fields are prose, into a protocol with its gaps marked."""

import json
import re
from collections.abc import Iterator
from typing import Any

from shamrun.engine.core import MAIN, join_names
from shamrun.engine.protocol.arms import PLACEBOS, REAL, REWARD_KINDS
from shamrun.engine.protocol.document import TO_FILL, Document, Problem
from shamrun.engine.protocol.schema import FORMAT
from shamrun.engine.verdict import DEFAULT_THRESHOLD

_INVARIANTS = "invariants_held_fixed_across_all_runs"
_REWARDS = {REWARD_KINDS[name].in_an_outline: name for name in PLACEBOS}
_CHECKED = {
    "vllm|back ?end": "the back end and its flags are recorded",
    "decoding|temperature|top.p": "decoding",
    "template": "the prompts are hashed as tokens",
    "item set": "the items are frozen",
    r"\bkl\b": "training.kl_coefficient",
    "group size": "training.group_size",
    "learning rate": "training.learning_rate",
    "step count": "training.steps",
}


def is_outline(document: Document) -> bool:
    return "format" not in document.data and bool({_INVARIANTS, "decision_rule"} & document.data.keys())


def as_protocol(outline: Document) -> str:
    data = outline.data
    for key, kind in (("runs", dict), ("outcomes", dict), (_INVARIANTS, str)):
        if not isinstance(entries := data.get(key, []), list) or not all(
            isinstance(e, kind) for e in entries
        ):
            shape = "a section with an id" if kind is dict else "a line of text"
            raise outline.error([Problem((key,), f"This must be a list, each entry {shape}.")])
    lines = [
        f"# Made from an outline. Fill in each {TO_FILL}; `shamrun check STUDY` lists those that are left.",
        f"format: {FORMAT}",
        f"estimand: {_quoted(data.get('estimand') or f'{TO_FILL} the effect that you mean to measure')}",
        "\nmodel:",
        f"  name: {TO_FILL} a model on the Hugging Face Hub, or a folder",
        "\n# One seed can never be promoted, and two have little power.",
        "seeds: [0, 1, 2]",
        "\ntraining:",
        f"  task: {TO_FILL} what to train on",
        f"  steps: {TO_FILL} the optimizer steps in each run",
        f"  learning_rate: {TO_FILL} the starting rate, such as 1e-5",
        "  group_size: 8",
        "  kl_coefficient: 0.04",
        "\nruns:",
        *_runs(data.get("runs", [])),
        "\n# A control needs a baseline between 15% and 85%. Choose it before you see any result.",
        "outcomes:",
        *_outcomes(data.get("outcomes", [])),
        "\ndecoding:",
        f"  max_tokens: {TO_FILL} the longest answer, in tokens",
        "  temperature: 0",
        "  top_p: 1",
        "  seed: 0",
        "",
        *_invariants(data.get(_INVARIANTS, [])),
        "\n# The outline's four gates are tested by shamrun's own rule, which counts the spread "
        "between seeds.",
        "decision:",
        f"  e_value_threshold: {DEFAULT_THRESHOLD} # set it before you see any result",
    ]
    return "\n".join(lines) + "\n"


def _runs(runs: list[dict[str, Any]]) -> Iterator[str]:
    rewards, unknown = [], f"{TO_FILL} {join_names(PLACEBOS, 9, 'or')}"
    for run in runs:
        name, said = str(run.get("id") or f"{TO_FILL} a name"), str(run.get("reward") or "")
        reward = REAL if name == MAIN else _first_match(_REWARDS, said)
        rewards.append(reward)
        yield f"  - id: {_quoted(name)}{_comment(run.get('purpose'))}"
        yield f"    reward: {reward or unknown}{_comment(said)}"
    if "format" not in rewards:
        yield "  - id: placebo_format_reward # added, to tell skill from answering in form"
        yield "    reward: format"


def _outcomes(outcomes: list[dict[str, Any]]) -> Iterator[str]:
    for outcome in outcomes:
        yield f"  - id: {_quoted(outcome.get('id') or f'{TO_FILL} a name')}{_comment(outcome.get('expect'))}"
        items = outcome.get("task") or "this outcome"
        yield f"    task: {_quoted(f'{TO_FILL} the items of {items}')}"


def _invariants(names: list[str]) -> Iterator[str]:
    homes = {name: _first_match(_CHECKED, name) for name in names}
    if checked := [f"#   {' '.join(name.split())}: {home}" for name, home in homes.items() if home]:
        yield "# These invariants are held fixed for all arms, and compared by machine:"
        yield from checked
    if own := [name for name, home in homes.items() if not home]:
        yield "# These are yours to declare. Each run and eval records them."
        yield "invariants:"
        yield from (f"  {_quoted(name)}: {TO_FILL} its value" for name in own)


def _first_match(patterns: dict[str, str], text: str) -> str | None:
    return next(
        (value for pattern, value in patterns.items() if re.search(pattern, text, re.IGNORECASE)), None
    )


def _quoted(value: object) -> str:
    text = " ".join(str(value).split())
    is_plain = re.fullmatch(r"\w[\w @+/.,()-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _comment(value: object) -> str:
    return f" # {' '.join(str(value).split())}" if value else ""
