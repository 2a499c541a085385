"""The simulated GPU refuses what a real one refuses, and computes what the CPU computes."""

import sys

import pytest

from support.devices import REAL, gpu_case, open_device

CHECKS = """
import pytest, torch
from torch.nn import functional

x = torch.arange(6.0, device="cuda").view(2, 3)
for mistake in (
    lambda: x + torch.ones(3),
    lambda: x @ torch.ones(3, 2),
    lambda: x.numpy(),
    lambda: x.index_select(0, torch.tensor([0])),
    lambda: torch.rand(2, device="cuda", generator=torch.Generator()),
    lambda: x.long() @ x.long().T,
    lambda: torch.empty(2**38, device="cuda"),
):
    with pytest.raises((RuntimeError, TypeError)):
        mistake()
assert x.T.tolist() == [[0, 3], [1, 4], [2, 5]] and x[x > 3].tolist() == [4, 5]

for dtype, rounding in ((torch.float32, 1e-3), (torch.float16, 0.05)):
    torch.manual_seed(0)
    inputs, results = [torch.randn(2, heads, 5, 16).to(dtype) for heads in (4, 2, 2)], []
    for place in ("cpu", "cuda"):
        here = [each.detach().to(place).requires_grad_() for each in [*inputs, inputs[0][0, 0, 0]]]
        attended = functional.scaled_dot_product_attention(*here[:3], is_causal=True, enable_gqa=True)
        output = functional.rms_norm(attended, (16,), here[3], 1e-6)
        output.sin().sum().backward()
        results.append([each.detach().cpu().float() for each in (output, *(each.grad for each in here))])
    torch.testing.assert_close(*results, atol=rounding, rtol=rounding)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    doubled = x * 2
x += 1
graph.replay()
assert doubled.tolist() == [[2, 4, 6], [8, 10, 12]]
print(torch.cuda.get_device_name())
"""


@pytest.mark.parametrize("card", [gpu_case("rtx4080"), gpu_case(REAL)])
def test_the_gpu_behaves_as_cuda_does(card, tmp_path):
    with open_device(card[0], tmp_path) as device:
        name = device.run(sys.executable, "-c", CHECKS).stdout.strip()
    assert card[0] == REAL or name == "Simulated RTX 4080"
