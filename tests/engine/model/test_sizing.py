import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import NeedsMemoryError
from shamrun.engine.model import sizing
from shamrun.engine.model.sizing import GB, Shape, Workload
from shamrun.engine.protocol.reading import bundled
from support.shapes import SHAPES, config_of, save_large_model


def training_of(name):
    shape = Shape.of(config_of(name), SHAPES[name]["parameters"], 2)
    return shape, Workload(
        192, 620, 760, sizing.training_bytes(shape, bundled("gsm8k").protocol.training, 3, 760)
    )


@pytest.mark.parametrize("name", SHAPES)
def test_on_16_gb_each_size_of_model_samples_a_whole_step_at_once(name):
    shape, work = training_of(name)
    memory = sizing.engine_memory(shape, work, 15 * GB, 16 * GB)
    assert shape.weights < memory.total < 15 * GB - work.training_bytes
    assert memory.cache >= 64 * shape.cache_bytes(work.typical_tokens)


def test_the_cache_follows_the_work_and_not_the_card():
    shape, work = training_of("1.5B")
    assert sizing.engine_memory(shape, work, 79 * GB, 80 * GB).total < 8 * GB


@pytest.mark.parametrize("name", SHAPES)
def test_what_a_job_waits_for_is_enough_to_start_and_far_less_than_the_card(tmp_path, name):
    shape, work = training_of(name)
    waited = sizing.memory_to_start(save_large_model(name, tmp_path, is_empty=True), "bfloat16", "vllm")
    assert sizing.least_memory(shape, work) < waited - GB // 2 < 10 * GB


def test_a_job_waits_if_the_card_could_hold_it_and_fails_if_not():
    shape, work = training_of("3B")
    with pytest.raises(NeedsMemoryError) as caught:
        sizing.engine_memory(shape, work, 7 * GB, 16 * GB)
    assert sizing.engine_memory(shape, work, caught.value.needed - GB // 2, 16 * GB).cache > 0
    with pytest.raises(UserError, match="Use a smaller model") as caught:
        sizing.engine_memory(shape, work, 7 * GB, 8 * GB)
    assert not isinstance(caught.value, NeedsMemoryError)
