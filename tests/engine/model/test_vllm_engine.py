"""The real vLLM engine on the CPU. Each engine needs its own process, in which support/engines.py runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[2]
ON_CPU = {
    "PYTHONPATH": f"{TESTS / 'vllm_on_cpu'}{os.pathsep}{TESTS}",
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


def run_scenario(scenario, folder):
    command = [sys.executable, "-m", "support.engines", scenario, folder]
    done = subprocess.run(command, env=os.environ | ON_CPU, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def evals(tmp_path_factory):
    return run_scenario("evals", tmp_path_factory.mktemp("evals"))


@pytest.fixture(scope="module", params=["lora", "full"])
def training(request, tmp_path_factory):
    return run_scenario(request.param, tmp_path_factory.mktemp("training"))


@pytest.mark.vllm
def test_greedy_evals_equal_those_of_transformers_with_and_without_an_adapter(evals):
    """The model's generation config has a repetition penalty, which both must ignore."""
    assert evals["vllm"] == evals["transformers"]
    base, first, second, base_again = evals["vllm"]
    assert base == base_again != first != second != base
    assert len({len(tokens) for tokens in base + first + second}) > 1
    assert len({str(tokens) for tokens in base}) > 3


@pytest.mark.vllm
def test_one_engine_evaluates_all_the_arms_of_a_seed_and_repeats_itself(evals):
    assert (evals["engines"], evals["to do"], evals["answers changed"]) == (1, [], False)


@pytest.mark.vllm
def test_an_adapter_that_is_ignored_is_an_error_and_a_tiny_one_is_not(evals):
    assert "base model" in evals["ignored adapter"]["message"] and evals["tiny adapter"] is None


@pytest.mark.vllm
def test_the_engine_listens_on_loopback_alone_and_has_no_process_to_outlive_the_job(evals):
    assert set(evals["addresses"]) <= {"127.0.0.1", "::1"}
    assert evals["child processes"] == 0 and evals["needs new process"]


@pytest.mark.vllm
def test_colocated_steps_sample_from_the_weights_that_are_trained(training):
    assert len(training["gaps"]) == 3 and max(training["gaps"]) < 1e-3
    assert training["grad_norm"] > 0 and training["distinct weights"] == 4


@pytest.mark.vllm
def test_outdated_weights_stop_the_run(training):
    assert "log-probabilities" in training["outdated weights"]["message"]


@pytest.mark.vllm
def test_two_seeds_give_different_rollouts_and_one_seed_the_same(training):
    first, again, other = training["rollouts"]
    assert first == again != other and len({str(tokens) for tokens in first}) > 4


@pytest.mark.vllm
def test_checkpoints_in_one_batch_answer_as_each_does_alone(evals):
    assert evals["together"] == evals["vllm"][:3]


@pytest.mark.vllm
def test_an_adapter_on_a_layer_that_vllm_lacks_is_refused(evals):
    assert "model.layers.0.self_attn.other_proj" in evals["unknown layer"]["message"]


@pytest.mark.vllm
def test_an_eval_of_a_broken_checkpoint_is_an_error_and_not_a_score(evals):
    assert evals["NaN adapter"]["type"] == "NotFiniteError"


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    return run_scenario("arms", tmp_path_factory.mktemp("arms"))


@pytest.mark.vllm
def test_arms_that_are_sampled_together_end_as_each_does_alone(arms):
    assert arms["between arms"] > 1e-2 and arms["together against alone"] < 1e-3 * arms["between arms"]
    assert arms["rewards together"] == arms["rewards alone"]


@pytest.mark.vllm
def test_the_trainer_uses_vllms_copy_of_every_frozen_matrix(arms):
    assert arms["matrices"] == arms["shared matrices"] == 2 + 2 * 7


@pytest.mark.vllm
def test_both_back_ends_end_an_answer_at_a_stop_text(tmp_path):
    results = run_scenario("stop text", tmp_path)
    assert results["vllm"] == results["transformers"] != results["without stop text"]
