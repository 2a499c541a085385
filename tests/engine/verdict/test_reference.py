"""Inputs whose correct answers were computed elsewhere."""

import json

import pandas as pd
import pytest

from shamrun.app.cli.json_models.verdict import verdict_json
from shamrun.engine import judge
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.verdict.evalue import e_values_from_rates, e_values_from_ratio
from shamrun.engine.verdict.timeseries import fit_time_series
from support.scores import gate_results


@pytest.mark.parametrize("name", ["binding.csv.gz", "mirage.csv.gz"])
def test_scores_of_real_runs(reference, name):
    expected = json.loads((reference / "verdict/expected.json").read_text())[name]
    document = verdict_json(Judgement.of(reference / "verdict" / name))
    assert document["verdict"] == expected["verdict"]
    assert document["comparisons"].keys() == expected["comparisons"].keys()
    for arm, interval in expected["comparisons"].items():
        assert document["comparisons"][arm]["estimate"] == pytest.approx(interval["estimate"], abs=6e-6)


def test_mirage_without_its_format_arm_passes_and_says_what_it_cannot_tell(reference):
    scores = pd.read_csv(reference / "verdict/mirage.csv.gz")
    verdict = judge(scores[scores.arm != "placebo_format_reward"])
    assert set(gate_results(verdict).values()) == {"pass"}
    assert "column named status" in verdict.notes[0]


def test_proposition_99(outside):
    sales = pd.read_csv(outside / "reference" / "outside/its/prop99_california.csv")
    terms = fit_time_series((sales.year - 1970).tolist(), sales.cigsale.to_numpy(), 19).coefficients.values()
    assert [t.estimate for t in terms] == pytest.approx([132.2258, -1.7795, -20.0581, -1.4947], abs=6e-5)
    assert [t.standard_error for t in terms] == pytest.approx([2.2866, 0.2170, 3.7471, 0.4846], abs=6e-5)


@pytest.mark.parametrize(
    ("given", "expected"), [((3.9, 1.8, 8.7), (7.263034, 3.0)), ((0.8, 0.71, 0.91), (1.809017, 1.428571))]
)
def test_e_values_of_the_r_package(given, expected):
    e_values = e_values_from_ratio(*given)
    assert (e_values.point, e_values.limit) == pytest.approx(expected, abs=1e-6)


def test_e_values_from_rates():
    e_values = e_values_from_rates(0.52, 0.61, 0.55)
    assert (round(e_values.point, 2), round(e_values.limit, 2)) == (1.62, 1.30)
