"""The small speed-ups, each against its plain form."""

import pytest
import torch
from safetensors.torch import load_file

from shamrun.engine.model.backends.vllm_shared_weights import share_weights_with_vllm
from shamrun.engine.model.speedups import fused_layers
from shamrun.engine.model.speedups.switch import SWITCH_VARIABLE
from shamrun.engine.model.tensor_files import read_tensors, write_tensors
from support import studies
from support.models import random_network


@pytest.mark.parametrize(("architecture", "count"), [("qwen2", 5), ("qwen3", 9), ("gemma2", 0), ("gpt2", 0)])
def test_only_norms_that_compute_the_same_are_fused(architecture, count):
    """Gemma's norm multiplies by one more than its weight."""
    network, ids = random_network(architecture, 100), torch.arange(3, 15).view(2, 6)
    for name, weight in network.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    plain = network(ids).logits
    fused_layers.fuse_norms(network)
    assert sum("forward" in vars(module) for module in network.modules()) == count
    torch.testing.assert_close(network(ids).logits, plain)


def test_a_weight_is_shared_only_if_every_value_is_equal():
    network, vllm_model = (random_network("qwen2", 100) for _ in range(2))
    vllm_model.model.layers[1].mlp.up_proj.weight.data[-1, -1] += 1e-6
    before = {name: weight.clone() for name, weight in network.named_parameters()}
    share_weights_with_vllm(network, vllm_model)
    in_vllm = {weight.data_ptr() for weight in vllm_model.parameters()}
    unshared = [
        name
        for name, weight in network.named_parameters()
        if weight.ndim == 2 and weight.data_ptr() not in in_vllm
    ]
    assert unshared == ["model.layers.1.mlp.up_proj.weight"]
    assert all(torch.equal(weight, before[name]) for name, weight in network.named_parameters())


def test_the_library_reads_back_a_file_that_was_written_tensor_by_tensor(tmp_path):
    tensors = {
        "odd bytes": torch.arange(3, dtype=torch.uint8),
        "half": torch.randn(3).bfloat16(),
        "scalar": torch.tensor(2.0),
        "transposed": torch.randn(2, 5).T,
    }
    write_tensors(tensors, path := tmp_path / "file")
    torch.testing.assert_close(load_file(path), tensors, rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-1])
    assert read_tensors(path) is None


def test_a_study_without_speedups_has_the_same_scores(tiny_model, tmp_path, monkeypatch):
    edits = studies.ONE_RUN | {
        "training.steps": 4,
        "design.checkpoints": [0, 2, 4],
        "training.lora.from_layer": 1,
    }
    fast = studies.finish(studies.frozen(tmp_path / "fast", tiny_model, edits))
    monkeypatch.setenv(SWITCH_VARIABLE, "1")
    plain = studies.finish(studies.frozen(tmp_path / "plain", tiny_model, edits))
    assert studies.scores(plain).equals(studies.scores(fast))
    fast_run, plain_run = (next(iter(studies.inventory(study).attempts.values())) for study in (fast, plain))
    assert (
        fast_run.record.segments[0].invariants["backend.attention"]
        != plain_run.record.segments[0].invariants["backend.attention"]
    )
    assert [step.grad_norm for step in fast_run.log()] == pytest.approx(
        [step.grad_norm for step in plain_run.log()], rel=1e-3
    )
