"""Setups that must work, or say at once why they cannot."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from simulated_gpu.cards import CARDS
from support import shapes
from support.devices import open_device, tiny_study

COUNT_LAUNCHES = Path(__file__).with_name("count_launches.py")


@pytest.mark.simulated
def test_a_v100_is_told_at_once_which_torch_it_needs(tmp_path):
    study = tiny_study(tmp_path, "auto")
    with open_device("v100", tmp_path / "home") as device:
        for output in (
            device.shamrun("check", study.path, fails=True).stderr,
            device.shamrun("doctor").stdout,
        ):
            assert "compute capability 7.5" in " ".join(output.split()) and "whl/cu126" in output
        assert device.json("queue", "--all")["jobs"] == []


@pytest.mark.simulated
def test_doctor_says_that_jobs_do_not_wait_for_unified_memory(tmp_path):
    with open_device("unified", tmp_path) as device:
        assert "jobs do not wait" in " ".join(device.shamrun("doctor").stdout.split())


@pytest.mark.simulated
@pytest.mark.vllm
@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_model_that_also_reads_images_is_sampled_with_graphs_on_a_shared_gpu(family, tmp_path):
    """Another user holds 12 GB. vLLM must apply every layer of the adapter, or the engine raises an error."""
    model = shapes.save_multimodal_model(family, tmp_path / "model")
    study = tiny_study(tmp_path, "vllm", {"decoding.max_tokens": 24}, model)
    study.freeze(study.propose())
    with open_device(
        replace(CARDS["rtx4080"], taken_mebibytes=12_288), tmp_path / "home", dry=True
    ) as device:
        result = json.loads(device.run(sys.executable, COUNT_LAUNCHES, study.path).stdout.splitlines()[-1])
    assert 1 <= result["launches per token"] <= 50
    assert result["adapted"] and not [name for name in result["adapted"] if "vis" in name]
