"""Finding the GPU, beside a stand-in for NVML."""

from types import SimpleNamespace

import pynvml
import pytest

from shamrun.engine.core import machine
from shamrun.engine.core.errors import UserError


def card(uuid, name, capability=None, instances=None):
    return SimpleNamespace(uuid=uuid, name=name, capability=capability, instances=instances)


CARDS = [
    card("GPU-aaaa", "Old card", (7, 5)),
    card("GPU-bbbb", "New card", (8, 9)),
    card("GPU-cccc", "A100", (8, 0), [None, card("MIG-dddd", "A100 2g"), card("MIG-eeee", "A100 3g")]),
    card("GPU-ffff", "A100", (8, 0), [None]),
]


def fail(status):
    raise pynvml.NVMLError(status)


@pytest.fixture(autouse=True)
def cards(monkeypatch):
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": CARDS.__len__,
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetName": lambda card: card.name,
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
        "nvmlDeviceGetMigMode": lambda card: (
            (1, 1) if card.instances else fail(pynvml.NVML_ERROR_NOT_SUPPORTED)
        ),
        "nvmlDeviceGetMaxMigDeviceCount": lambda card: len(card.instances),
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda card, k: (
            card.instances[k] or fail(pynvml.NVML_ERROR_NOT_FOUND)
        ),
        "nvmlSystemGetDriverVersion": lambda: "600.1",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)


@pytest.mark.parametrize(
    ("visible", "uuid", "dtype"),
    [
        (None, "GPU-aaaa", "float16"),
        ("1,0", "GPU-bbbb", "bfloat16"),
        ("GPU-bb", "GPU-bbbb", "bfloat16"),
        ("2", "MIG-dddd", "bfloat16"),
        ("GPU-cccc", "MIG-dddd", "bfloat16"),
        ("MIG-eeee", "MIG-eeee", "bfloat16"),
        ("", None, "float32"),
        ("-1", None, "float32"),
    ],
)
def test_the_device_follows_cuda_visible_devices(monkeypatch, visible, uuid, dtype):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpu = machine.visible_gpu()
    assert (gpu and gpu.uuid, machine.resolve_dtype("auto", gpu, allows_float16=True)) == (uuid, dtype)
    assert machine.describe(dtype, "transformers")["driver"] == ("600.1" if uuid else "none")


@pytest.mark.parametrize(
    ("visible", "said"),
    [
        ("4", "asks for GPU 4, which is not among the 4 GPUs"),
        ("MIG-zz", "asks for GPU MIG-zz"),
        ("3", "in MIG mode and has no MIG instance"),
    ],
)
def test_a_gpu_that_is_not_there_is_an_error_and_not_the_cpu(monkeypatch, visible, said):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(UserError, match=said):
        machine.visible_gpu()


@pytest.mark.parametrize(
    ("cuda", "capability", "driver", "said"),
    [
        ((13, 0), (7, 5), "580.65", None),
        ((12, 6), (7, 0), "535.1", None),
        ((13, 0), (7, 0), "580.65", "whl/cu126"),
        ((13, 0), (8, 9), "575.2", "needs driver 580"),
        ((12, 6), (8, 9), "470.1", "needs driver 525"),
        ((12, 6), (12, 0), "580.65", "whl/cu130"),
        (None, (8, 9), "580.65", "built without CUDA"),
    ],
)
def test_a_torch_that_cannot_use_the_gpu_is_named(monkeypatch, cuda, capability, driver, said):
    monkeypatch.setattr(machine, "torch_cuda", lambda: cuda)
    cause = machine.why_torch_cannot_use(machine.Gpu("GPU-0", "Card", driver, capability))
    assert cause is None if said is None else said in cause
