"""The estimates of GPU memory, at the sizes of real models."""

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import NeedsMemoryError
from shamrun.engine.model import sizing
from shamrun.engine.model.sizing import GB, ModelDimensions, VllmWorkload
from shamrun.engine.protocol.reading import read_bundled_protocol
from support.shapes import SHAPES, config_of, save_large_model


def gsm8k_training(name):
    """A model's dimensions, and the workload of training three arms of the gsm8k protocol."""
    model = ModelDimensions.from_config(config_of(name), SHAPES[name]["parameters"], bytes_per_number=2)
    training = read_bundled_protocol("gsm8k").protocol.training
    training_bytes = sizing.min_training_bytes(model, training, arms=3, longest_tokens=760)
    return model, VllmWorkload(
        sequences=192, typical_tokens=620, longest_tokens=760, training_bytes=training_bytes
    )


@pytest.mark.parametrize("name", SHAPES)
def test_on_16_gb_each_size_of_model_samples_a_whole_step_at_once(name):
    model, workload = gsm8k_training(name)
    memory = sizing.plan_vllm_memory(model, workload, 15 * GB, 16 * GB)
    assert model.weight_bytes < memory.total_bytes < 15 * GB - workload.training_bytes
    assert memory.kv_cache_bytes >= 64 * model.kv_cache_bytes(workload.typical_tokens)


def test_the_cache_follows_the_work_and_not_the_gpu():
    model, workload = gsm8k_training("1.5B")
    assert sizing.plan_vllm_memory(model, workload, 79 * GB, 80 * GB).total_bytes < 8 * GB


@pytest.mark.parametrize("name", SHAPES)
def test_what_a_job_waits_for_is_enough_to_start_and_far_less_than_the_gpu(tmp_path, name):
    model, workload = gsm8k_training(name)
    waited = sizing.memory_to_start(save_large_model(name, tmp_path, is_empty=True), "bfloat16", "vllm")
    assert sizing.min_job_bytes(model, workload) < waited - GB // 2 < 10 * GB


def test_a_job_waits_if_the_gpu_could_hold_it_and_fails_if_not():
    model, workload = gsm8k_training("3B")
    with pytest.raises(NeedsMemoryError) as caught:
        sizing.plan_vllm_memory(model, workload, 7 * GB, 16 * GB)
    assert sizing.plan_vllm_memory(model, workload, caught.value.needed - GB // 2, 16 * GB).kv_cache_bytes > 0
    with pytest.raises(UserError, match=r"training\.lora\.rank") as caught:
        sizing.plan_vllm_memory(model, workload, 7 * GB, 8 * GB)
    assert not isinstance(caught.value, NeedsMemoryError)
