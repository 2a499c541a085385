"""Matrix products and gradients computed with oneDNN agree with those in float64."""

import itertools

import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config, Qwen2Config

from shamrun.engine.model.speedups import onednn_matmul

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def onednn_calls(monkeypatch):
    """Turns oneDNN on, whatever the processor, and lists the products that it has computed."""
    calls = []
    product = onednn_matmul._onednn_product

    def record_call(*tensors):
        calls.append(tensors)
        return product(*tensors)

    monkeypatch.setattr(onednn_matmul, "_onednn_product", record_call)
    library = onednn_matmul.enable_if_faster() or onednn_matmul.override_kernels()
    yield calls
    del library


def layouts(rows, columns):
    yield torch.randn(rows, columns)
    yield torch.randn(columns, rows).T
    yield torch.randn(rows + 3, columns)[3:]
    yield torch.randn(rows, 2 * columns)[:, ::2]
    yield torch.randn(1, columns).expand(rows, -1)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(131, 257, 129), (1, 2048, 2049), (2049, 2048, 1)])
def test_every_layout_gives_the_product(onednn_calls, rows, inner, columns):
    torch.manual_seed(0)
    for left, right in itertools.product(layouts(rows, inner), layouts(inner, columns)):
        exact, bias = left.double() @ right.double(), torch.randn(2 * columns)[::2]
        matrix_bias = torch.randn(rows, columns)
        for actual, expected in (
            (left @ right, exact),
            (torch.addmm(bias, left, right), exact + bias),
            (torch.addmm(bias, left, right, alpha=2, beta=3), 2 * exact + 3 * bias),
            (torch.addmm(matrix_bias, left, right), exact + matrix_bias),
        ):
            assert torch.allclose(actual.double(), expected, rtol=0, atol=2e-3)
    assert len(onednn_calls) == (30 if columns > 1 else 0)
    with pytest.raises(RuntimeError):
        torch.ones(300, 200) @ torch.ones(201, 300)


@pytest.mark.parametrize(
    "config",
    [
        GPT2Config(n_layer=1, n_embd=256, n_head=4, vocab_size=500),
        Qwen2Config(
            num_hidden_layers=1,
            hidden_size=256,
            intermediate_size=512,
            num_attention_heads=4,
            num_key_value_heads=2,
            vocab_size=500,
        ),
    ],
    ids=lambda config: config.model_type,
)
def test_gradients_are_those_of_float64_and_repeat_exactly(onednn_calls, config):
    torch.manual_seed(0)
    model, tokens = AutoModelForCausalLM.from_config(config).eval(), torch.randint(500, (4, 40))

    def gradient():
        gradients = torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))
        return torch.cat([part.flatten() for part in gradients]).double()

    first, second = gradient(), gradient()
    assert len(onednn_calls) >= 2 * 3 * 5 and torch.equal(first, second)
    model.double()
    assert (first - gradient()).norm() < 1e-5 * first.norm()
