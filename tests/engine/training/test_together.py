"""Runs that share a model in one job. Here transformers samples for them; test_engine.py has vLLM do so."""

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Preempted, Progress
from shamrun.engine.training import loop
from shamrun.engine.training.reward_function import RewardFunction
from shamrun.engine.training.run import train
from support import studies


@pytest.fixture
def in_turn(monkeypatch):
    """Has the loop take a step of every run in turn, as it does beside an engine with three slots."""
    sample, together = loop._sample, loop._train_together
    engine = type("ThreeSlots", (), {"slots": 3})
    monkeypatch.setattr(loop, "_sample_with_engine", lambda batch, _: [*map(sample, batch)])
    monkeypatch.setattr(loop, "_train_together", lambda trainers, _, *rest: together(trainers, engine, *rest))


class GivesWayAfter(Progress):
    def __init__(self, calls):
        self.calls, self.reports = calls, []

    def report(self, done, total):
        self.reports.append((done, total))

    def is_preempted(self):
        self.calls -= 1
        return self.calls < 0


def steps_of(study):
    return [len(attempt.log()) for attempt in studies.inventory(study).attempts.values()]


def test_runs_that_take_turns_and_are_preempted_end_with_the_weights_of_each_alone(
    finished, tiny_model, tmp_path, in_turn
):
    study = studies.frozen(tmp_path, tiny_model, {"seeds": [0]})
    with pytest.raises(Preempted):
        train(study, study.protocol.run_ids, GivesWayAfter(16))
    assert steps_of(study) == [7, 6, 6]
    train(study, study.protocol.run_ids, progress := GivesWayAfter(999))
    assert (progress.reports[0], progress.reports[-1]) == ((19, 48), (48, 48))
    assert studies.weights(study).items() <= studies.weights(finished).items()


def test_an_arm_that_fails_stops_alone(finished, tiny_model, tmp_path, monkeypatch, in_turn):
    reward = RewardFunction.reward

    def failing(self, trainer_state, **others):
        if self.kind == "verifiable" and trainer_state.global_step == 5:
            raise UserError("a typo")
        return reward(self, trainer_state=trainer_state, **others)

    monkeypatch.setattr(RewardFunction, "reward", failing)
    study = studies.frozen(tmp_path, tiny_model, {"seeds": [0]})
    with pytest.raises(UserError, match="a typo"):
        train(study, study.protocol.run_ids, Progress())
    assert steps_of(study) == [5, 16, 16]
    assert studies.weights(study)["shuffled/0"] == studies.weights(finished)["shuffled/0"]
