"""Estimates how much GPU memory a job must wait for, and how it divides the memory that is free.

This module does not import torch, so it can be used outside a job.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from shamrun.engine.core import MAX_GPU_SHARE_TO_WAIT_FOR, NeedsMemoryError, UserError, format_gigabytes
from shamrun.engine.protocol import TrainingSettings

GB = 1024**3
MAX_PREFILL_TOKENS = 4096
"""The maximum number of prompt tokens in one forward pass while sampling."""
MAX_VLLM_SEQUENCES = 256
"""The maximum number of completions that vLLM samples at once. More would be limited by arithmetic."""
CUDA_CONTEXT_BYTES = GB
"""An upper estimate of the GPU memory that a process uses outside torch."""
LOSS_MEMORY_BYTES = GB // 2
"""The memory needed to compute the loss over the vocabulary. It does not depend on the batch size."""


def prefill_token_limit(free_bytes: int) -> int:
    """The maximum number of prompt tokens in one of vLLM's forward passes.

    It is higher on a GPU with much memory. Such a GPU is fast, and would wait for the CPU after small passes.
    """
    return 4 * MAX_PREFILL_TOKENS if free_bytes > 32 * GB else MAX_PREFILL_TOKENS


def count_parameters(model_folder: Path) -> int:
    """Count a model's parameters from the headers of its safetensors files."""
    count = 0
    for path in model_folder.glob("*.safetensors"):
        try:
            with safe_open(path, "numpy") as file:
                count += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
        except SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}). Copy or download it again.") from None
    return count


def dtype_bytes(dtype: str) -> int:
    """The size in bytes of one number of this dtype."""
    return 4 if dtype == "float32" else 2


def memory_to_start(model_folder: Path, dtype: str, backend: str = "transformers") -> int:
    """The bytes of free GPU memory that a job waits for. Once started, it fits its work to what is free."""
    weights_with_margin = int(1.25 * count_parameters(model_folder) * dtype_bytes(dtype))
    kv_cache = 3 * GB // 2 if backend == "vllm" else 0
    return weights_with_margin + CUDA_CONTEXT_BYTES + LOSS_MEMORY_BYTES + kv_cache


@dataclass(frozen=True)
class ModelDimensions:
    """The dimensions of a model that decide how much memory it uses."""

    parameters: int
    layers: int
    hidden_size: int
    intermediate_size: int
    vocab_size: int
    kv_numbers_per_token: int
    """How many numbers the KV cache holds for one token: its keys and values in all layers."""
    bytes_per_number: int

    @classmethod
    def from_config(cls, config: Any, parameters: int, bytes_per_number: int) -> "ModelDimensions":
        """Read the dimensions from a transformers config."""
        head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        kv_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        return cls(
            parameters=parameters,
            layers=config.num_hidden_layers,
            hidden_size=config.hidden_size,
            intermediate_size=getattr(config, "intermediate_size", None) or 4 * config.hidden_size,
            vocab_size=config.vocab_size,
            kv_numbers_per_token=2 * config.num_hidden_layers * kv_heads * head_dim,
            bytes_per_number=bytes_per_number,
        )

    @property
    def weight_bytes(self) -> int:
        """The size of the model's weights."""
        return self.parameters * self.bytes_per_number

    def kv_cache_bytes(self, tokens: int) -> int:
        """The size of one sequence's keys and values. vLLM allocates them in blocks of up to 32 tokens."""
        return (tokens + 32) * self.kv_numbers_per_token * self.bytes_per_number


@dataclass(frozen=True)
class VllmWorkload:
    """What vLLM will be asked to sample, and how much memory training needs on the same GPU."""

    sequences: int
    """The ideal number of completions to sample at once."""
    typical_tokens: int
    """The length of an average prompt plus a completion of maximum length."""
    longest_tokens: int
    """The length of the longest prompt plus a completion of maximum length."""
    training_bytes: int = 0
    """The result of ``min_training_bytes``, or 0 for an eval."""
    prefill_tokens: int = MAX_PREFILL_TOKENS
    """The maximum number of prompt tokens in one forward pass."""


@dataclass(frozen=True)
class VllmMemory:
    """The GPU memory that vLLM is given."""

    kv_cache_bytes: int
    total_bytes: int
    """The KV cache, the weights and the working memory together."""


def min_training_bytes(
    model: ModelDimensions, training: TrainingSettings, arms: int, longest_tokens: int
) -> int:
    """The minimum memory for training beside vLLM: the state, and a pass over only the longest sequence."""
    if training.weights == "full":
        copies = 4  # the trainer's own weights, their gradients, and Adam's two moments
        if training.kl_coefficient > 0:
            copies += 1  # the reference model
        state_bytes = copies * model.weight_bytes
    else:
        # The base weights are shared with vLLM. Each arm has a float32 adapter, its gradient and two moments.
        adapter_parameters = (
            model.layers * training.lora.rank * (11 * model.hidden_size + 3 * model.intermediate_size)
        )
        state_bytes = arms * 16 * adapter_parameters
    layer_activation_bytes = (12 * model.hidden_size + 5 * model.intermediate_size) * model.bytes_per_number
    if training.activation_checkpointing:
        layer_input_bytes = model.hidden_size * model.bytes_per_number
        bytes_per_token = model.layers * layer_input_bytes + 2 * layer_activation_bytes
    else:
        bytes_per_token = model.layers * layer_activation_bytes
    return state_bytes + longest_tokens * bytes_per_token + LOSS_MEMORY_BYTES


def min_job_bytes(model: ModelDimensions, workload: VllmWorkload) -> int:
    """The minimum GPU memory for a job that uses vLLM."""
    return (
        model.weight_bytes
        + _vllm_working_bytes(model, workload)
        + workload.training_bytes
        + _min_kv_cache_bytes(model, workload)
    )


def plan_vllm_memory(
    model: ModelDimensions, workload: VllmWorkload, free_bytes: int, gpu_bytes: int
) -> VllmMemory:
    """Decide how much of the free memory vLLM gets. A trainer keeps at least half of the spare memory.

    If too little is free, raise ``NeedsMemoryError``, so that the job waits. If the job could never fit in
    ``gpu_bytes``, the size of the GPU, raise ``UserError``.
    """
    needed = min_job_bytes(model, workload)
    if needed > free_bytes:
        message = (
            f"The job needs {format_gigabytes(needed)} of GPU memory, "
            f"and {format_gigabytes(free_bytes)} is free."
        )
        if needed + CUDA_CONTEXT_BYTES <= MAX_GPU_SHARE_TO_WAIT_FOR * gpu_bytes:
            raise NeedsMemoryError(message, needed + CUDA_CONTEXT_BYTES)
        raise UserError(
            f"{message} The weights take {format_gigabytes(model.weight_bytes)}. Use a smaller model, "
            "or lower max_tokens or training.lora.rank."
        )
    spare = free_bytes - needed
    if workload.training_bytes:
        spare //= 2
    wanted = workload.sequences * model.kv_cache_bytes(workload.typical_tokens)
    kv_cache = _min_kv_cache_bytes(model, workload) + min(spare, wanted)
    total = model.weight_bytes + _vllm_working_bytes(model, workload) + kv_cache
    return VllmMemory(kv_cache_bytes=kv_cache, total_bytes=total)


def _min_kv_cache_bytes(model: ModelDimensions, workload: VllmWorkload) -> int:
    """The smallest KV cache that vLLM is given. It holds two of the longest sequences."""
    return 2 * model.kv_cache_bytes(workload.longest_tokens)


def _vllm_working_bytes(model: ModelDimensions, workload: VllmWorkload) -> int:
    """The memory for vLLM's logits, the activations of a prefill, and its CUDA graphs."""
    logits = 3 * 4 * workload.sequences * model.vocab_size
    prefill_per_token = (6 * model.hidden_size + 3 * model.intermediate_size) * model.bytes_per_number
    cuda_graphs = GB // 4
    return logits + workload.prefill_tokens * prefill_per_token + cuda_graphs
