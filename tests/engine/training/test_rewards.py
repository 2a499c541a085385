import numpy as np
from hypothesis import given, strategies as st

from shamrun.engine.tasks.builtin import generate
from shamrun.engine.tasks.graders import Grade
from shamrun.engine.training.order import prompt_order
from shamrun.engine.training.rewards import give as give_any

RIGHT, WRONG = Grade(1.0, "right"), Grade(0.0, "wrong")
MIXED = [RIGHT, WRONG, Grade(0.0, "unparsed"), Grade(0.0, "cut_off")] * 50


def give(kind, grades, *rest):
    return give_any(kind, np.array([grade.score for grade in grades]), grades, *rest)


@given(st.lists(st.lists(st.floats(0, 1), min_size=4, max_size=4), min_size=1), st.integers(0, 99))
def test_a_shuffled_reward_keeps_each_groups_values(groups, step):
    given = give("shuffled", [Grade(score, "right") for group in groups for score in group], 4, 0, step)
    assert np.sort(given).tolist() == [sorted(group) for group in groups]


def test_a_shuffled_reward_is_blind_to_the_answer_and_differs_between_groups():
    assert np.abs(give("shuffled", MIXED * 20, 4, 0, 0).mean(axis=0) - 0.25).max() < 0.05


def test_chance_depends_on_the_seed_and_the_step_alone():
    for kind in ("shuffled", "random"):
        draws = [give(kind, MIXED, 4, *key).tobytes() for key in ((0, 0), (0, 1), (1, 0), (0, 0))]
        assert len(set(draws)) == 3
        assert draws[0] == draws[3]


def test_the_other_rewards():
    assert give("verifiable", MIXED, 4, 0, 0)[0].tolist() == [1, 0, 0, 0]
    assert give("format", MIXED, 4, 0, 0)[0].tolist() == [1, 1, 0, 0]
    assert np.ptp(give("constant", MIXED, 4, 0, 0)) == 0
    coin = give("random", MIXED, 4, 0, 0)
    assert 0.4 < coin.mean() < 0.6
    assert (coin == give("random", [RIGHT] * 200, 4, 0, 0)).all()


def test_the_prompt_order_keeps_stories_whole_and_covers_each_pass():
    order = prompt_order(generate("binding", "train", 30, 0), 45, seed=0)
    assert sorted(order[:30]) == list(range(30)) != order[:30]
    assert all(order[k + 1 : k + 3] == [order[k] + 1, order[k] + 2] for k in range(0, 45, 3))
