"""Finding the field under the cursor, which ``|`` marks in these texts."""

import pytest

from shamrun.engine.protocol.field_help import field_help_at


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("|# a comment\nformat: 1", "protocol"),
        ("format: 1\n|seeds: [0, 1]", "seeds"),
        ("seeds: [0, |1]\nformat: 1", "seeds"),
        ("training:\n|  steps: 4\n  lora: {rank: 8}", "training.steps"),
        ("training:\n  lora: {rank: 8|, alpha: 2}", "training.lora.rank"),
        ("training:\n  lora: {rank: 8, al|pha: 2}", "training.lora.alpha"),
        ("training:\n  lora|: {rank: 8}", "training.lora"),
        ("runs:\n  - {id: a, reward: x}\n  - {id: b, reward: |}", "runs.reward"),
        ("outcomes:\n  - id: a\n    task:\n      items: 3| # why", "outcomes.task.items"),
        ("training:\n  stepz|: 4", "training"),
        ("decoding:\n  top_p: |\nmodel: [", "decoding.top_p"),
        ("model: {name: a|", "model.name"),
        ("[" * 5000 + "|", "protocol"),
        ("\x1b|", "protocol"),
    ],
)
def test_the_field_at_the_cursor(text, name):
    lines_before = text.partition("|")[0].split("\n")
    assert field_help_at(text.replace("|", ""), len(lines_before) - 1, len(lines_before[-1])).name == name
