import pynvml
import pytest

from shamrun.engine import machine

CARDS = [("GPU-aaaa", "Old card", (7, 5)), ("GPU-bbbb", "New card", (8, 9))]


@pytest.fixture
def two_cards(monkeypatch):
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetUUID": lambda card: card[0],
        "nvmlDeviceGetName": lambda card: card[1],
        "nvmlDeviceGetCudaComputeCapability": lambda card: card[2],
        "nvmlSystemGetDriverVersion": lambda: "600.1",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, ("Old card", "600.1", "float32")),
        ("1,0", ("New card", "600.1", "bfloat16")),
        ("GPU-bb", ("New card", "600.1", "bfloat16")),
        ("", ("CPU", "none", "float32")),
        ("-1", ("CPU", "none", "float32")),
    ],
)
def test_the_device_follows_cuda_visible_devices(two_cards, monkeypatch, visible, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = machine.describe("auto")
    assert (found["device"].split(":")[0], found["driver"], found["dtype"]) == expected
