"""The rewards that each kind of arm gives, and the order of the prompts."""

import numpy as np
from hypothesis import given, strategies as st

from shamrun.engine.tasks.builtin import generate_items
from shamrun.engine.tasks.graders import Grade
from shamrun.engine.training.order import prompt_order
from shamrun.engine.training.rewards import arm_rewards

RIGHT, WRONG = Grade(1.0, "right"), Grade(0.0, "wrong")
MIXED = [RIGHT, WRONG, Grade(0.0, "unparsed"), Grade(0.0, "cut_off")] * 50


def rewards_for(kind, grades, seed=0, step=0):
    real = np.array([grade.score for grade in grades])
    return arm_rewards(kind, real, grades, group_size=4, seed=seed, step=step)


@given(st.lists(st.lists(st.floats(0, 1), min_size=4, max_size=4), min_size=1), st.integers(0, 99))
def test_a_shuffled_reward_keeps_each_groups_values(groups, step):
    rewards = rewards_for(
        "shuffled", [Grade(score, "right") for group in groups for score in group], step=step
    )
    assert np.sort(rewards).tolist() == [sorted(group) for group in groups]


def test_a_shuffled_reward_is_blind_to_the_answer_and_differs_between_groups():
    assert np.abs(rewards_for("shuffled", MIXED * 20).mean(axis=0) - 0.25).max() < 0.05


def test_random_draws_depend_on_the_seed_and_the_step_alone():
    for kind in ("shuffled", "random"):
        draws = [
            rewards_for(kind, MIXED, seed, step).tobytes() for seed, step in ((0, 0), (0, 1), (1, 0), (0, 0))
        ]
        assert len(set(draws)) == 3
        assert draws[0] == draws[3]


def test_the_other_rewards():
    assert rewards_for("verifiable", MIXED)[0].tolist() == [1, 0, 0, 0]
    assert rewards_for("format", MIXED)[0].tolist() == [1, 1, 0, 0]
    assert np.ptp(rewards_for("constant", MIXED)) == 0
    coin = rewards_for("random", MIXED)
    assert 0.4 < coin.mean() < 0.6
    assert (coin == rewards_for("random", [RIGHT] * 200)).all()


def test_the_prompt_order_keeps_stories_together_and_covers_each_epoch():
    order = prompt_order(generate_items("binding", "train", 30, 0), 45, seed=0)
    assert sorted(order[:30]) == list(range(30)) != order[:30]
    assert all(order[k + 1 : k + 3] == [order[k] + 1, order[k] + 2] for k in range(0, 45, 3))
