"""Converting an outline in prose to a protocol."""

import pytest
import yaml

from shamrun.engine.protocol.document import ProtocolError
from shamrun.engine.protocol.reading import parse_protocol
from shamrun.engine.workflows import create
from support import studies

OUTLINE = {
    "estimand": "the effect: of #1\non sums",
    "invariants_held_fixed_across_all_runs": ["Learning rate", "judge: its seed"],
    "runs": [
        {"id": "main", "reward": "sums"},
        {"id": "placebo", "reward": "randomly shuffled", "purpose": "a\nnull"},
    ],
    "outcomes": [{"id": "target", "task": "sums: 100"}, {"id": "trivia"}],
}
FILLED = {
    "model.name": "a/b",
    "training": {"task": {"builtin": "binding"}, "steps": 8, "learning_rate": 0.1},
    "decoding.max_tokens": 1,
}


def unfilled_fields(study):
    with pytest.raises(ProtocolError, match="Fill this in") as raised:
        study.draft()
    return [problem.field for problem in raised.value.problems]


def fill_in(study, invariant):
    text = (study.path / "protocol.yaml").read_text()
    outcomes = [
        {"id": outcome["id"], "task": {"builtin": "binding"}} for outcome in yaml.safe_load(text)["outcomes"]
    ]
    return parse_protocol(
        studies.edited(text, FILLED | {"outcomes": outcomes, "invariants": {invariant: 7}})
    ).protocol


def test_an_outline_becomes_a_protocol_once_its_placeholders_are_filled(tmp_path):
    file = tmp_path / "outline.yaml"
    file.write_text(yaml.safe_dump(OUTLINE))
    with pytest.raises(ProtocolError, match=r"outline.*--from"):
        parse_protocol(file.read_text())
    study = create.create_study(tmp_path / "study", str(file))
    assert unfilled_fields(study)[-4:] == [
        "outcomes[0].task",
        "outcomes[1].task",
        "decoding.max_tokens",
        "invariants.judge: its seed",
    ]
    protocol = fill_in(study, "judge: its seed")
    assert protocol.estimand == "the effect: of #1 on sums"
    assert protocol.rewards == {
        "main": "verifiable",
        "placebo": "shuffled",
        "placebo_format_reward": "format",
    }
    assert protocol.declared_invariants == {"declared.judge: its seed": "7"}


def test_the_outline_of_the_method_keeps_its_runs_outcomes_and_invariants(outside, tmp_path):
    file = outside / "background/control_run_protocol.yaml"
    outline = yaml.safe_load(file.read_text())
    study = create.create_study(tmp_path, str(file))
    text = (tmp_path / "protocol.yaml").read_text()
    protocol = fill_in(study, "judge")
    assert len(unfilled_fields(study)) == 8
    assert all(name in text for name in outline["invariants_held_fixed_across_all_runs"])
    assert [*protocol.rewards.values()] == ["verifiable", "shuffled", "constant", "format"]
    assert [outcome.id for outcome in protocol.outcomes] == [outcome["id"] for outcome in outline["outcomes"]]
    assert protocol.estimand == outline["estimand"]
