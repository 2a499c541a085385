"""vLLM, for evals and for rollouts beside the trainer. Every use of its private parts is here.

The engine runs in the job's own process, so it cannot outlive the job. It never sleeps, and an adapter is
never merged: each gets a new id, so none is served stale, and 16 bits round no small update away.
"""

import logging
import math
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import safe_open

from shamrun.engine.core import Progress, UserError, join_names, machine, redact_secrets
from shamrun.engine.model import adapters
from shamrun.engine.model.backends.transformers_generation import Sampling
from shamrun.engine.model.backends.vllm_settings import USE_TRANSFORMERS, engine_settings
from shamrun.engine.model.device import job_device, not_finite_error
from shamrun.engine.model.loading import Pretrained
from shamrun.engine.study import Study

LARGEST_GAP = {"float32": 0.02, "bfloat16": 0.15, "float16": 0.15}
"""In mean log-probability a token. Rounding alone gives a quarter of it or less."""
_LOG = logging.getLogger(__name__)

SeededPrompts = tuple[Sequence[list[int]], Sequence[Sequence[int]]]
"""Prompts, and the random seed of each."""


class VllmEngine:
    """A vLLM engine that samples from the base model, or from up to ``slots`` checkpoints in one batch."""

    def __init__(self, study: Study, pretrained: Pretrained, progress: Progress, arms: int = 0) -> None:
        """``arms`` is the number of runs to be trained beside it. With none, it is set up for evals."""
        progress.require_new_process()
        settings = engine_settings(study, pretrained, arms)
        os.environ.update(machine.PRIVATE)
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        os.environ["VLLM_USE_BREAKABLE_CUDAGRAPH"] = str(int(not arms and job_device() == "cuda"))
        # An eval has no log-probabilities in which a NaN would show, since they cost a tenth of its time.
        os.environ["VLLM_RAISE_ON_LOGIT_NANS"] = str(int(not arms))
        from vllm import LLM

        self.encoder, self.pretrained, self._training = (
            pretrained.encoder,
            pretrained,
            study.protocol.training,
        )
        self._dtype, self._device = pretrained.invariants["dtype"], job_device()
        self.slots: int = settings.sizes.get("max_loras", 1)
        self.batch_size: int = settings.sizes["max_num_seqs"]
        self.invariants = pretrained.invariants | {
            f"vllm.{name}": str(value) for name, value in settings.recorded.items()
        }
        self.invariants["vllm.batch_invariant"] = os.environ.get("VLLM_BATCH_INVARIANT", "0")
        try:
            self._llm = LLM(str(pretrained.folder), dtype=self._dtype, **settings.recorded, **settings.sizes)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # it has no common kind for a model or a machine that it cannot serve
            _LOG.error(redact_secrets(traceback.format_exc()))
            cause = " ".join(str(error).split())[:400]
            raise UserError(
                f"vLLM does not start: {cause} See `shamrun doctor`. {USE_TRANSFORMERS}"
            ) from error
        self._runner = self._llm.llm_engine.model_executor.driver_worker.model_runner
        self._requests: list[Any] = [None]
        """For each checkpoint in use, its ``LoRARequest``, or ``None`` if it has no adapter."""
        self._last_id = 0
        self._holds_base, self._has_probed = True, False
        self._base_probe = self._probe(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Exception):  # the process ends next, and the worker sees that the memory came back
            self._llm.llm_engine.engine_core.shutdown()

    @property
    def model(self) -> torch.nn.Module:
        """vLLM's own copy of the model."""
        model: torch.nn.Module = self._runner.get_model()
        return model

    def use(self, *checkpoints: adapters.Weights | None) -> None:
        """Serve these checkpoints for an eval. ``None`` is the base model.

        Some releases of vLLM load an adapter and let the base model answer, so each is tested.
        """
        self._serve(checkpoints)
        doubtful = [k for k, weights in enumerate(checkpoints) if weights and self._answers_as_base(k)]
        if doubtful:
            # Weights too near the base to show must show once they are made large.
            self._serve([_enlarged(weights) if weights else None for weights in checkpoints])
            if any(map(self._answers_as_base, doubtful)):
                raise UserError(
                    "vLLM takes the checkpoint, but answers as the base model does. Upgrade it. "
                    + USE_TRANSFORMERS
                )
            self._serve(checkpoints)

    def follow(self, *trained: adapters.Weights) -> None:
        """Serve the current weights of each run in training.

        They are tested only once, since each step's log-probabilities are compared with the trainer's.
        """
        checkpoints = [None if adapters.is_inert(weights) else weights for weights in trained]
        if self._has_probed:
            self._serve(checkpoints)
        else:
            self.use(*checkpoints)
            self._has_probed = any(checkpoints)

    def require_finite(self, logprobs: list[list[float]]) -> None:
        if any(math.isnan(value) for values in logprobs for value in values):
            raise not_finite_error("The model's output", self._dtype)

    def require_close(self, gap: float) -> None:
        if not gap <= LARGEST_GAP[self._dtype]:
            raise UserError(
                f"vLLM's log-probabilities differ from the trainer's by {gap:.2g} a token, so it is not "
                f"sampling from the model that is trained. Upgrade it. {USE_TRANSFORMERS}"
            )

    def generate(
        self, prompts: Sequence[list[int]], sampling: Sampling, seeds: Sequence[Sequence[int]]
    ) -> list[list[list[int]]]:
        """For each checkpoint in use, one completion of each prompt."""
        outputs = self._sample([(prompts, seeds)] * len(self._requests), sampling)
        return [[list(each.token_ids) for each in own] for own in outputs]

    def generate_with_logprobs(
        self, batches: Sequence[SeededPrompts], sampling: Sampling
    ) -> list[tuple[list[list[int]], list[list[float]]]]:
        """For each checkpoint in use, the completions of its own prompts, and their log-probabilities."""
        return [
            ([list(each.token_ids) for each in own], [_sampled_logprobs(each) for each in own])
            for own in self._sample(batches, sampling, logprobs=0)
        ]

    def _sample(
        self, batches: Sequence[SeededPrompts], sampling: Sampling, **options: Any
    ) -> list[list[Any]]:
        """vLLM's outputs for one batch of prompts for each checkpoint, all sampled together."""
        from vllm import SamplingParams

        stop_texts = [*self.encoder.stop_texts] if sampling.stops else []
        prompts, settings, requests = list[list[int]](), [], []
        for request, (own_prompts, seeds) in zip(self._requests, batches, strict=True):
            prompts += own_prompts
            requests += [request] * len(own_prompts)
            settings += [
                SamplingParams(
                    max_tokens=sampling.max_tokens,
                    temperature=sampling.temperature,
                    top_p=sampling.top_p,
                    top_k=sampling.top_k,
                    seed=int(np.random.default_rng(seed).integers(2**62)),
                    stop_token_ids=sorted(self.encoder.stop_tokens) if sampling.stops else [],
                    ignore_eos=True,
                    stop=stop_texts,
                    detokenize=bool(stop_texts),
                    **options,
                )
                for seed in seeds
            ]
        outputs = (result.outputs[0] for result in self._run(prompts, settings, requests))
        return [[next(outputs) for _ in own_prompts] for own_prompts, _ in batches]

    def _run(self, prompts: Sequence[list[int]], settings: Any, requests: list[Any]) -> Any:
        """With an empty cache and the prompts in one order, the same work is batched in the same way."""
        self._llm.reset_prefix_cache()
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        try:
            return self._llm.generate(inputs, settings, lora_request=requests, use_tqdm=False)
        except RuntimeError as error:
            if "NaNs detected" in str(error):
                raise not_finite_error("The model's output", self._dtype) from None
            raise

    def _serve(self, checkpoints: Sequence[adapters.Weights | None]) -> None:
        assert 0 < len(checkpoints) <= self.slots
        if self._training.weights == "lora":
            self._runner.lora_manager.remove_all_adapters()
            self._requests = [self._add_adapter(weights) if weights else None for weights in checkpoints]
        elif checkpoints[0] or not self._holds_base:
            tensors = checkpoints[0].items() if checkpoints[0] else _stored(self.pretrained.folder)
            self._runner.reload_weights(
                weights_iterator=((name, tensor.to(self._device)) for name, tensor in tensors),
                is_checkpoint_format=True,
            )
            self._holds_base = not checkpoints[0]

    def _add_adapter(self, weights: adapters.Weights) -> Any:
        """Hand an adapter to vLLM on the device. Its public interface would read one from the disk."""
        from vllm.lora.lora_model import LoRAModel
        from vllm.lora.peft_helper import PEFTHelper
        from vllm.lora.request import LoRARequest

        self._last_id += 1
        manager, lora = self._runner.lora_manager._adapter_manager, self._training.lora
        dtype, renamer = getattr(torch, self._dtype), getattr(manager.model, "hf_to_vllm_mapper", None)
        adapter = LoRAModel.from_lora_tensors(
            self._last_id,
            # These are copies, since vLLM scales them in place.
            {name: tensor.to(self._device, dtype, copy=True) for name, tensor in weights.items()},
            PEFTHelper.from_dict({"r": lora.rank, "lora_alpha": lora.alpha, "target_modules": []}),
            device=self._device,
            weights_mapper=renamer.get_rename_mapper() if renamer else None,
        )
        manager.add_adapter(adapter)
        applied = {id(manager._get_lora_layer_weights(adapter, name)) for name in manager.modules}
        if ignored := [name for name, layer in adapter.loras.items() if id(layer) not in applied]:
            raise UserError(
                f"vLLM cannot apply an adapter to {join_names(ignored, 2)}. Leave such layers out of "
                f"training.lora.modules. {USE_TRANSFORMERS}"
            )
        return LoRARequest(str(self._last_id), self._last_id, "in memory")

    def _answers_as_base(self, slot: int) -> bool:
        return self._probe(slot) == self._base_probe

    def _probe(self, slot: int) -> dict[int, float]:
        return self.next_token_log_probs(self.encoder.encode(["The opposite of hot is"]), slot)[0]

    def next_token_log_probs(self, prompts: Sequence[list[int]], slot: int = 0) -> list[dict[int, float]]:
        """For each prompt, the log-probabilities of the five likeliest next tokens."""
        from vllm import SamplingParams

        settings = SamplingParams(max_tokens=1, temperature=0, logprobs=5, detokenize=False)
        results = self._run(prompts, settings, [self._requests[slot]] * len(prompts))
        return [
            {token: found.logprob for token, found in each.outputs[0].logprobs[0].items()} for each in results
        ]


def _sampled_logprobs(output: Any) -> list[float]:
    """With ``logprobs=0``, each step lists the sampled token alone."""
    return [found.logprob for step in output.logprobs for found in step.values()]


def _stored(folder: Path) -> Iterator[tuple[str, torch.Tensor]]:
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            yield from ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118


def _enlarged(weights: adapters.Weights) -> adapters.Weights:
    """Weights that are certain to differ from the base model in their effect."""
    if not adapters.is_adapter(weights):
        return {name: value * 1.1 for name, value in weights.items()}
    return {
        name: value / value.abs().max().clamp(min=1e-30) if "lora_B" in name else value
        for name, value in weights.items()
    }
