"""Estimates of GPU memory: what a job waits for, and how it divides what is free. It does not need torch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from shamrun.engine.core import MAX_SHARE_TO_WAIT_FOR, NeedsMemoryError, UserError, format_gigabytes
from shamrun.engine.protocol import Training

GB = 1024**3
PREFILL_TOKENS = 4096
"""The most prompt tokens in one forward pass while sampling."""
MOST_SEQUENCES = 256
"""The most completions that vLLM samples at once. By then a decode step is limited by arithmetic."""
CONTEXT_BYTES = GB
"""An upper estimate of what a process holds outside torch."""
LOSS_BYTES = GB // 2
"""What the loss over the vocabulary takes, whatever the size of the pass."""


def prefill_tokens(free: int) -> int:
    """A GPU with much memory is also fast, and would wait for the host between small prefills."""
    return 4 * PREFILL_TOKENS if free > 32 * GB else PREFILL_TOKENS


def count_parameters(model: Path) -> int:
    count = 0
    for path in model.glob("*.safetensors"):
        try:
            with safe_open(path, "numpy") as file:
                count += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
        except SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}). Copy or download it again.") from None
    return count


def bytes_per_number(dtype: str) -> int:
    return 4 if dtype == "float32" else 2


def memory_to_start(model: Path, dtype: str, backend: str = "transformers") -> int:
    """The free GPU memory that a job waits for. It then fits its work to whatever is free."""
    cache = 3 * GB // 2 if backend == "vllm" else 0
    return int(1.25 * count_parameters(model) * bytes_per_number(dtype)) + CONTEXT_BYTES + LOSS_BYTES + cache


@dataclass(frozen=True)
class Shape:
    """The sizes of a model that decide its use of memory."""

    parameters: int
    layers: int
    width: int
    inner_width: int
    vocabulary: int
    cached_per_token: int
    """The number of keys and values, over all layers."""
    number_bytes: int

    @classmethod
    def of(cls, config: Any, parameters: int, number_bytes: int) -> "Shape":
        layers, width, heads = config.num_hidden_layers, config.hidden_size, config.num_attention_heads
        per_head = getattr(config, "head_dim", None) or width // heads
        cached = 2 * layers * (getattr(config, "num_key_value_heads", None) or heads) * per_head
        inner = getattr(config, "intermediate_size", None) or 4 * width
        return cls(parameters, layers, width, inner, config.vocab_size, cached, number_bytes)

    @property
    def weights(self) -> int:
        return self.parameters * self.number_bytes

    def cache_bytes(self, tokens: int) -> int:
        """The keys and values of one sequence, which vLLM keeps in blocks of up to 32 tokens."""
        return (tokens + 32) * self.cached_per_token * self.number_bytes


@dataclass(frozen=True)
class Workload:
    """What an engine will be asked to sample, and what is trained beside it."""

    sequences: int
    """The number of completions that it would best sample at once."""
    typical_tokens: int
    """An average prompt with a completion of full length."""
    most_tokens: int
    training_bytes: int = 0
    """From ``training_bytes``, or 0 for an eval."""
    prefill_tokens: int = PREFILL_TOKENS


@dataclass(frozen=True)
class EngineMemory:
    """The bytes that vLLM is given."""

    cache: int
    total: int
    """The cache, the weights, and room to work."""


def training_bytes(shape: Shape, training: Training, arms: int, most_tokens: int) -> int:
    """The least that training needs beside vLLM: its state, and a pass over the longest sequence alone."""
    if training.weights == "full":
        # Its own weights, their gradients, Adam's two moments, and the reference model if there is one.
        state = (4 + (training.kl_coefficient > 0)) * shape.weights
    else:
        # The base weights are vLLM's. Each arm has a float32 adapter, its gradient and two moments.
        adapter = shape.layers * training.lora.rank * (11 * shape.width + 3 * shape.inner_width)
        state = arms * 16 * adapter
    in_a_layer = (12 * shape.width + 5 * shape.inner_width) * shape.number_bytes
    if training.activation_checkpointing:
        per_token = shape.layers * shape.width * shape.number_bytes + 2 * in_a_layer
    else:
        per_token = shape.layers * in_a_layer
    return state + most_tokens * per_token + LOSS_BYTES


def least_memory(shape: Shape, work: Workload) -> int:
    """What a job needs with a cache for two of the longest sequences."""
    return (
        shape.weights
        + _working_bytes(shape, work)
        + work.training_bytes
        + 2 * shape.cache_bytes(work.most_tokens)
    )


def engine_memory(shape: Shape, work: Workload, free: int, card: int) -> EngineMemory:
    """vLLM's part of the free memory. Beside a trainer it leaves at least half of what is spare."""
    needed = least_memory(shape, work)
    if needed > free:
        message = (
            f"The job needs {format_gigabytes(needed)} of GPU memory, and {format_gigabytes(free)} is free."
        )
        if needed + CONTEXT_BYTES <= MAX_SHARE_TO_WAIT_FOR * card:
            raise NeedsMemoryError(message, needed + CONTEXT_BYTES)
        raise UserError(
            f"{message} The weights take {format_gigabytes(shape.weights)}. Use a smaller model, or lower "
            "max_tokens or training.lora.rank."
        )
    spare = (free - needed) // 2 if work.training_bytes else free - needed
    wanted = work.sequences * shape.cache_bytes(work.typical_tokens)
    least = 2 * shape.cache_bytes(work.most_tokens)
    cache = least + min(spare, wanted)
    return EngineMemory(cache, shape.weights + _working_bytes(shape, work) + cache)


def _working_bytes(shape: Shape, work: Workload) -> int:
    """vLLM's logits, the activations of a prefill, and its CUDA graphs."""
    logits = 3 * 4 * work.sequences * shape.vocabulary
    prefill = work.prefill_tokens * (6 * shape.width + 3 * shape.inner_width) * shape.number_bytes
    return logits + prefill + GB // 4
