"""Setups that must work, or say at once why they cannot."""

import json
import sys
from dataclasses import replace

import pytest

from simulated_gpu.cards import CARDS
from support import shapes
from support.devices import device, tiny_study

TRAIN_AND_COUNT = """
import json, sys
from shamrun.engine.model import adapters
from shamrun.engine.model.backends.transformers_generation import Sampling
from shamrun.engine.core.progress import Progress
from shamrun.engine.study.folder import Study
from shamrun.engine.training.setup import TrainingSetup
from pathlib import Path
from simulated_gpu.cards import counter

with TrainingSetup(Study.open(Path(sys.argv[1])), 0, 3, Progress()) as setup:
    weights = {name: value + 0.01 for name, value in adapters.weights_of(setup.trained).items()}
    setup.engine.use(weights, weights, None)
    launches = []
    for tokens in (4, 4, 24):
        before = counter("launches").value
        setup.engine.generate(setup.prompts[:4], Sampling(tokens, 1.0, 1.0, 0, stops=False), [[0]] * 4)
        launches.append(counter("launches").value - before)
    print(json.dumps({"launches per token": (launches[2] - launches[1]) / 20, "adapted": [*weights]}))
"""


@pytest.mark.simulated
def test_a_v100_is_told_at_once_which_torch_it_needs(tmp_path):
    study = tiny_study(tmp_path, "auto")
    with device("v100", tmp_path / "home") as here:
        for said in (here.shamrun("check", study.path, fails=True).stderr, here.shamrun("doctor").stdout):
            assert "compute capability 7.5" in " ".join(said.split()) and "whl/cu126" in said
        assert here.json("queue", "--all")["jobs"] == []


@pytest.mark.simulated
def test_doctor_says_that_jobs_do_not_wait_for_unified_memory(tmp_path):
    with device("unified", tmp_path) as here:
        assert "jobs do not wait" in " ".join(here.shamrun("doctor").stdout.split())


@pytest.mark.simulated
@pytest.mark.vllm
@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_model_that_also_reads_images_is_sampled_with_graphs_on_a_shared_card(family, tmp_path):
    """Another user holds 12 GB. vLLM must apply every layer of the adapter, or the engine raises an error."""
    model = shapes.save_multimodal_model(family, tmp_path / "model")
    study = tiny_study(tmp_path, "vllm", {"decoding.max_tokens": 24}, model)
    study.freeze(study.propose())
    with device(replace(CARDS["rtx4080"], taken_mebibytes=12_288), tmp_path / "home", dry=True) as here:
        found = json.loads(
            here.run(sys.executable, "-c", TRAIN_AND_COUNT, study.path).stdout.splitlines()[-1]
        )
    assert 1 <= found["launches per token"] <= 50
    assert found["adapted"] and not [name for name in found["adapted"] if "vis" in name]
