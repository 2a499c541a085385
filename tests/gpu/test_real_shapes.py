"""Memory at the shapes of real models. The simulated GPU makes a dry run; a real one is capped at 16 GB."""

from dataclasses import replace

import pytest

from benchmarks.gpu_study.workload import create_study
from simulated_gpu.cards import CARDS
from support.devices import REAL, gpu_case, open_device
from support.shapes import SHAPES, save_large_model

GB = 1024**3
ITEMS = {"train": 2000, "test": 24, "law": 24}


def run_preflight_on(card, folder, shape, protocol, edits=None, items=ITEMS):
    """Run ``shamrun check``, which trains on the longest prompts at full length, saves, and evaluates."""
    model = save_large_model(shape, folder / "model", is_empty=card != REAL)
    study = create_study(folder / "study", model, protocol, items, edits)
    with open_device(card, folder / "home", dry=True, max_bytes=int(15.5 * GB)) as device:
        result = device.json("check", study.path)
        return result["backend"], result["preflight"], device.logs()


@pytest.mark.parametrize("protocol", ["gsm8k", pytest.param("spurious-rewards", marks=pytest.mark.slow)])
@pytest.mark.parametrize("card", [gpu_case("rtx4080", "vllm"), gpu_case(REAL, "vllm")])
def test_a_bundled_protocol_fits_16_gb_with_all_its_arms_at_once(card, protocol, tmp_path):
    backend, result, logs = run_preflight_on(card[0], tmp_path, "1.5B", protocol)
    step = result["step"]
    assert (backend, result["problems"], step["runs_at_once"]) == ("vllm", [], 3)
    assert step["tokens_at_full_length"] > {"gsm8k": 680, "spurious-rewards": 1180}[protocol]
    for peak in (step["peak_bytes"], result["eval_peak_bytes"]):
        assert 2 * SHAPES["1.5B"]["parameters"] < peak < 15.5 * GB
    assert "Out of memory." not in logs


@pytest.mark.parametrize("card", [gpu_case("t4", "transformers"), gpu_case(REAL, "transformers")])
def test_without_vllm_a_batch_of_long_prompts_fits_beside_a_desktop(card, tmp_path):
    """The 128 longest questions in law have about 70,000 tokens, and the desktop holds 3 GB."""
    shared = REAL if card[0] == REAL else replace(CARDS["t4"], taken_mebibytes=3072)
    edits = {"model.backend": "transformers", "decoding.max_tokens": 4, "training.prompts_per_step": 1}
    _, result, _ = run_preflight_on(
        shared, tmp_path, "1.5B", "gsm8k", edits, ITEMS | {"train": 24, "law": 1534}
    )
    assert result["problems"] == [] and result["tasks"]["negative_control"]["longest_prompt"] > 800
    assert result["eval_peak_bytes"] < 11.5 * GB
