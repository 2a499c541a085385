"""Studies that use a data file and a file of reward functions, as a user's own study does."""

import json
import textwrap

from shamrun.engine.tasks.builtin import generate_items
from support import studies

TASK = {
    "file": "stories.jsonl",
    "prompt": "{question}",
    "answer": "name",
    "cluster": "story",
    "holdout": 0.3,
    "grader": "first_word",
}
"""The task that reads the data file, for both training and the target."""
SMALL = {
    "seeds": [0],
    "training.steps": 3,
    "design.checkpoints": [0, 1, 2, 3],
    "training.prompts_per_step": 3,
    "training.group_size": 4,
    "training.micro_batch": 12,
}
"""Edits to the protocol that make a study train quickly."""


def create(path, model, code="", task=None, edits=None, rows=60):
    """Create a study with ``rows`` questions in stories.jsonl, and ``code`` in rewards.py.

    ``task`` overrides keys of ``TASK``, and ``edits`` overrides dotted keys of the protocol.
    """
    path.mkdir(parents=True, exist_ok=True)
    lines = (
        {"question": item.prompt, "name": item.answers[0], "story": item.cluster}
        for item in generate_items("binding", "test", rows, 0)
    )
    (path / "stories.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    (path / "rewards.py").write_text(textwrap.dedent(code))
    task = TASK | (task or {})
    outcomes = [
        {"id": "target", "task": task},
        {"id": "control", "task": {"builtin": "antonyms", "items": 20}},
    ]
    return studies.create(path, model, {"training.task": task, "outcomes": outcomes} | (edits or {}))


def frozen(*arguments, **options):
    """Create a study as ``create`` does, and freeze it."""
    study = create(*arguments, **options)
    return study.freeze(study.propose())
