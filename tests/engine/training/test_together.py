"""Runs that share a model in one job. transformers samples here, and vLLM in test_vllm_engine.py."""

from types import SimpleNamespace

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Preempted, Progress
from shamrun.engine.training import loop
from shamrun.engine.training.reward_function import RewardFunction
from shamrun.engine.training.run import train_runs
from support import studies


@pytest.fixture
def runs_take_turns(monkeypatch):
    """Makes the loop take a step of each of three runs in turn, as it does with vLLM."""
    run_loop = loop._run_loop
    engine = SimpleNamespace(max_checkpoints=3)

    def sample_each(trainers, _):
        return [loop._sample_with_transformers(trainer) for trainer in trainers]

    monkeypatch.setattr(loop, "_sample_with_vllm", sample_each)
    monkeypatch.setattr(loop, "_run_loop", lambda trainers, _, *rest: run_loop(trainers, engine, *rest))


class PreemptedAfter(Progress):
    def __init__(self, calls):
        self.calls, self.reports = calls, []

    def report(self, done, total):
        self.reports.append((done, total))

    def is_preempted(self):
        self.calls -= 1
        return self.calls < 0


def steps_taken(study):
    return [len(attempt.log()) for attempt in studies.inventory(study).attempts.values()]


def test_runs_that_take_turns_and_are_preempted_end_with_the_weights_of_each_alone(
    finished, tiny_model, tmp_path, runs_take_turns
):
    study = studies.frozen(tmp_path, tiny_model, {"seeds": [0]})
    with pytest.raises(Preempted):
        train_runs(study, study.protocol.run_ids, PreemptedAfter(16))
    assert steps_taken(study) == [7, 6, 6]
    train_runs(study, study.protocol.run_ids, progress := PreemptedAfter(999))
    assert (progress.reports[0], progress.reports[-1]) == ((19, 48), (48, 48))
    assert studies.weights(study).items() <= studies.weights(finished).items()


def test_an_arm_that_fails_stops_alone(finished, tiny_model, tmp_path, monkeypatch, runs_take_turns):
    reward = RewardFunction.reward

    def failing(self, trainer_state, **others):
        if self.kind == "verifiable" and trainer_state.global_step == 5:
            raise UserError("a typo")
        return reward(self, trainer_state=trainer_state, **others)

    monkeypatch.setattr(RewardFunction, "reward", failing)
    study = studies.frozen(tmp_path, tiny_model, {"seeds": [0]})
    with pytest.raises(UserError, match="a typo"):
        train_runs(study, study.protocol.run_ids, Progress())
    assert steps_taken(study) == [5, 16, 16]
    assert studies.weights(study)["shuffled/0"] == studies.weights(finished)["shuffled/0"]
