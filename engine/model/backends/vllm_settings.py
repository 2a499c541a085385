"""The settings that vLLM is started with."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from shamrun.engine.core import UserError
from shamrun.engine.model import sizing
from shamrun.engine.model.device import card_bytes, free_bytes, job_device
from shamrun.engine.model.loading import Pretrained
from shamrun.engine.study import Study

USE_TRANSFORMERS = "Or set `backend: transformers` under model."
CHECKPOINTS_AT_ONCE = 3
"""In an eval. The next checkpoint's answers fill the batch while the longest ones of the last run out."""
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_MIXED_BATCH_TOKENS = (320, 384, 512, 640, 768, 1024)


@dataclass(frozen=True)
class EngineSettings:
    """The keyword arguments of ``vllm.LLM``, in two parts."""

    recorded: dict[str, Any]
    """Those that follow from the protocol. They are invariants."""
    sizes: dict[str, Any]
    """Those that only fit the work into the memory that is free. They may differ from job to job."""


def engine_settings(study: Study, pretrained: Pretrained, arms: int) -> EngineSettings:
    """The settings for sampling the rollouts of up to ``arms`` runs at once, or for evals if that is 0."""
    protocol, training, on_gpu = study.protocol, study.protocol.training, job_device() == "cuda"
    if arms:
        tasks = {study.pinned.training_items: training.max_tokens or 0}
    else:
        tasks = dict.fromkeys(study.pinned.outcome_items.values(), protocol.decoding.max_tokens)
    lengths = [
        [len(prompt) + new for prompt in pretrained.encoder.prepare(study.items(name), new)[0]]
        for name, new in tasks.items()
    ]
    typical, most = round(max(map(fmean, lengths))), max(16, *map(max, lengths))
    recorded: dict[str, Any] = {
        "trust_remote_code": protocol.model.remote_code,
        "load_format": "safetensors",
        "generation_config": "vllm",  # or the model's own would add a repetition penalty
        "skip_tokenizer_init": not protocol.decoding.stop,
        "language_model_only": True,
        "logprobs_mode": "processed_logprobs",
        "max_model_len": most,
        "enforce_eager": not on_gpu,
    }
    if training.weights == "lora":
        if training.lora.rank > _RANKS[-1]:
            raise UserError(
                f"vLLM serves adapters up to rank {_RANKS[-1]}. Lower training.lora.rank. {USE_TRANSFORMERS}"
            )
        recorded |= {
            "enable_lora": True,
            "max_lora_rank": min(rank for rank in _RANKS if rank >= training.lora.rank),
            "lora_split_k_reduction": "kernel",  # the default adds in any order, so evals would not repeat
        }
    shape = sizing.Shape.of(
        pretrained.config.get_text_config(),
        sizing.count_parameters(pretrained.folder),
        sizing.bytes_per_number(pretrained.invariants["dtype"]),
    )

    free = free_bytes() if on_gpu else None
    prefill = sizing.prefill_tokens(free or 0)

    def workload(arms: int) -> sizing.Workload:
        if not arms:
            answers = max(map(len, lengths)) * protocol.decoding.samples * CHECKPOINTS_AT_ONCE
            return sizing.Workload(min(answers, sizing.MOST_SEQUENCES), typical, most, 0, prefill)
        sequences = min(arms * training.completions_per_step, sizing.MOST_SEQUENCES)
        beside = sizing.training_bytes(shape, training, arms, most)
        return sizing.Workload(sequences, typical, most, beside, prefill)

    while free is not None and arms > 1 and _is_cramped(shape, workload(arms), free):
        arms -= 1
    work = workload(arms)
    sizes: dict[str, Any] = {
        "use_tqdm_on_load": False,
        "max_num_seqs": work.sequences,
        "max_num_batched_tokens": min(prefill, work.sequences * most),
    }
    if training.weights == "lora":
        sizes["max_loras"] = arms or CHECKPOINTS_AT_ONCE
    if free is not None:
        memory = sizing.engine_memory(shape, work, free, card_bytes())
        sizes |= {
            "kv_cache_memory_bytes": memory.cache,
            "gpu_memory_utilization": memory.total / torch.cuda.mem_get_info()[1],
            "enable_extensible_kv_cache": False,
            # It would compile many kernels that are never used. The others are compiled at their first use.
            "kernel_config": {"enable_jit_warmup": False},
            "compilation_config": _graphs(work.sequences, sizes["max_num_batched_tokens"], is_eval=not arms),
        }
    return EngineSettings(recorded, sizes)


def _is_cramped(shape: sizing.Shape, work: sizing.Workload, free: int) -> bool:
    """Whether the cache could not hold a quarter of the rollouts, so that fewer arms would be as fast."""
    cache = work.sequences // 4 * shape.cache_bytes(work.typical_tokens)
    return sizing.least_memory(shape, work) + 2 * cache > free


def _graphs(sequences: int, most_tokens: int, is_eval: bool) -> dict[str, Any]:
    """CUDA graphs, with which a decode step is one launch in place of a thousand.

    Rollouts all start together, so they need graphs for decoding alone. In an eval a new prompt joins at
    almost every step, and those mixed batches get graphs that are broken at each attention layer.
    Nothing is compiled: that takes a minute at each start, and changes a class that the trainer uses too.
    """
    sizes = {1, 2, 4, 8, 16, 24, *range(32, sequences, 16), sequences}
    sizes = {size for size in sizes if size <= sequences}
    if is_eval:
        sizes |= {size for size in _MIXED_BATCH_TOKENS if size <= most_tokens}
    return {
        "mode": 0,
        "cudagraph_mode": "FULL_AND_PIECEWISE" if is_eval else "FULL_DECODE_ONLY",
        "cudagraph_capture_sizes": sorted(sizes),
    }
