"""Finding the GPU, with a fake NVML."""

from types import SimpleNamespace

import pynvml
import pytest

from shamrun.engine.core import machine
from shamrun.engine.core.errors import UserError


def fake_gpu(uuid, name, capability=None, instances=None):
    return SimpleNamespace(uuid=uuid, name=name, capability=capability, instances=instances)


GPUS = [
    fake_gpu("GPU-aaaa", "Old GPU", (7, 5)),
    fake_gpu("GPU-bbbb", "New GPU", (8, 9)),
    fake_gpu(
        "GPU-cccc", "A100", (8, 0), [None, fake_gpu("MIG-dddd", "A100 2g"), fake_gpu("MIG-eeee", "A100 3g")]
    ),
    fake_gpu("GPU-ffff", "A100", (8, 0), [None]),
]


def fail(status):
    raise pynvml.NVMLError(status)


@pytest.fixture(autouse=True)
def fake_nvml(monkeypatch):
    functions = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": GPUS.__len__,
        "nvmlDeviceGetHandleByIndex": GPUS.__getitem__,
        "nvmlDeviceGetUUID": lambda gpu: gpu.uuid,
        "nvmlDeviceGetName": lambda gpu: gpu.name,
        "nvmlDeviceGetCudaComputeCapability": lambda gpu: gpu.capability,
        "nvmlDeviceGetMigMode": lambda gpu: (
            (1, 1) if gpu.instances else fail(pynvml.NVML_ERROR_NOT_SUPPORTED)
        ),
        "nvmlDeviceGetMaxMigDeviceCount": lambda gpu: len(gpu.instances),
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda gpu, index: (
            gpu.instances[index] or fail(pynvml.NVML_ERROR_NOT_FOUND)
        ),
        "nvmlSystemGetDriverVersion": lambda: "600.1",
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)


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
    assert machine.machine_invariants(dtype, "transformers")["driver"] == ("600.1" if uuid else "none")


@pytest.mark.parametrize(
    ("visible", "fragment"),
    [
        ("4", "GPU 4.* 4 GPUs"),
        ("MIG-zz", "GPU MIG-zz"),
        ("3", "GPU 3 .*MIG instance"),
    ],
)
def test_a_gpu_that_is_not_there_is_an_error_and_not_the_cpu(monkeypatch, visible, fragment):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(UserError, match=fragment):
        machine.visible_gpu()


@pytest.mark.parametrize(
    ("cuda", "capability", "driver", "fragment"),
    [
        ((13, 0), (7, 5), "580.65", None),
        ((12, 6), (7, 0), "535.1", None),
        ((13, 0), (7, 0), "580.65", "whl/cu126"),
        ((13, 0), (8, 9), "575.2", "driver 580"),
        ((12, 6), (8, 9), "470.1", "driver 525"),
        ((12, 6), (12, 0), "580.65", "whl/cu130"),
        (None, (8, 9), "580.65", "without CUDA"),
    ],
)
def test_a_torch_that_cannot_use_the_gpu_is_named(monkeypatch, cuda, capability, driver, fragment):
    monkeypatch.setattr(machine, "torch_cuda_version", lambda: cuda)
    cause = machine.why_torch_cannot_use(machine.Gpu("GPU-0", "Card", driver, capability))
    if fragment is None:
        assert cause is None
    else:
        assert fragment in cause
