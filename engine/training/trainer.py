"""TRL's GRPOTrainer, changed to take one step at a time and to compute each group's prompt only once.

This is the only module that overrides TRL's private methods. The rewards, advantages, loss, optimizer and
schedule are still TRL's. tests/engine/training/test_trainer.py checks that the gradients equal the stock
trainer's, and fails when TRL changes any method that this module relies on.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float, Int
from peft import PeftModel
from torch import Tensor
from trl import GRPOTrainer

from shamrun.engine.model import (
    LanguageModel,
    SamplingSettings,
    VllmEngine,
    adapters,
    is_out_of_memory,
    not_finite_error,
)
from shamrun.engine.training.batches import (
    RolloutBatch,
    RolloutLength,
    Rollouts,
    rollout_lengths,
    select_rows,
)
from shamrun.engine.training.kl_estimate import kl_sample_rows, mean_kl
from shamrun.engine.training.log_probs import completion_log_probs
from shamrun.engine.training.loss_scaling import LossScale
from shamrun.engine.training.passes import BackwardPass, PassPlanner

_LOSSES_NORMALISED_BY_STEP = ("dapo", "cispo")
"""These losses divide by the number of tokens in the step. The others divide by the size of the pass."""


class SharedPromptTrainer(GRPOTrainer):
    """The trainer of one run. It is driven by ``loop.train_together``, and TRL's own loop is not used."""

    def __init__(
        self,
        language_model: LanguageModel,
        encode_prompts: Callable[[list[str]], list[list[int]]],
        planner: PassPlanner,
        engine: VllmEngine | None = None,
        **kwargs: Any,
    ) -> None:
        """Give an ``engine`` if vLLM samples the rollouts. ``kwargs`` go to ``GRPOTrainer``."""
        super().__init__(processing_class=language_model.encoder.tokenizer, **kwargs)
        self.language_model = language_model
        self._encode_prompts = encode_prompts
        self._planner = planner
        self._engine = engine
        self.eos_token_ids = sorted(language_model.encoder.stop_tokens)
        self.sampling = SamplingSettings(
            max_tokens=self.max_completion_length,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
        )
        # Truncated completions are masked here, since TRL would also mask those that end at a stop text.
        self.masks_truncated = self.args.mask_truncated_completions
        self.mask_truncated_completions = False
        self.has_stepped = False
        self.is_finished = False
        self._trained_parameters = {
            name: weight for name, weight in self.model.named_parameters() if weight.requires_grad
        }
        """The trained parameters, which belong to the model, and so are shared with the other runs."""
        self._run_weights = {name: parameter.data for name, parameter in self._trained_parameters.items()}
        """This run's values of those parameters."""
        self._loss_scale = LossScale(language_model.network.dtype)

    def copy_adapter(self) -> None:
        """Give this run its own copy of the adapter, because other runs use the same model."""
        self._run_weights = {name: weight.clone() for name, weight in self._run_weights.items()}

    def activate_adapter(self) -> None:
        """Make the model use this run's adapter. Nothing is copied."""
        for name, parameter in self._trained_parameters.items():
            parameter.data = self._run_weights[name]

    def begin_run(self) -> None:
        """Make the optimizer, and notify the callbacks, which may restore a saved state."""
        self.activate_adapter()
        self.weights = adapters.weights_of(self.model)
        """This run's trained tensors, by their names in a checkpoint. The optimizer changes them in place."""
        self.create_optimizer_and_scheduler(self.args.max_steps)
        self.callback_handler.optimizer = self.optimizer
        self.callback_handler.lr_scheduler = self.lr_scheduler
        self.state.max_steps = self.args.max_steps
        self.state.logging_steps = 1
        self.current_gradient_accumulation_steps = self.args.gradient_accumulation_steps
        self._notify_callbacks("on_train_begin")

    def next_prompts(self) -> tuple[list[list[int]], list[list[int]]]:
        """The prompt and the random seed of each completion of the next step."""
        prompts = self._encode_prompts([row["prompt"] for row in self._next_dataset_rows()])
        seeds = [
            [self.args.seed, self.state.global_step, index, *b"rollout"] for index in range(len(prompts))
        ]
        return prompts, seeds

    def take_step(self, rollouts: Rollouts) -> None:
        """Take one optimizer step on the completions of ``next_prompts``."""
        if self._engine:
            self._engine.require_finite(rollouts.logprobs or [])
        try:
            logs = self._compute_gradient(self._score_rollouts(rollouts))
            logs["learning_rate"] = self._get_learning_rate()
            if self._engine and "sampler_gap" in logs and math.isfinite(logs["grad_norm"]):
                self._engine.require_small_gap(logs["sampler_gap"])
            self._notify_callbacks("on_pre_optimizer_step")
            self.optimizer.step()
            self.lr_scheduler.step()
        finally:
            self.optimizer.zero_grad()  # the next run to use the model must not inherit the gradients
        self.state.global_step += 1
        self._notify_callbacks("on_step_end")
        self._metrics["train"].pop("kl", None)  # TRL's KL is a mean over passes, so it depends on their sizes
        self.log(logs)
        if self.state.global_step >= self.state.max_steps:
            self.finish_run()

    def finish_run(self) -> None:
        """End the run, and free its optimizer's memory for the runs that have not started."""
        self.is_finished = True
        self._notify_callbacks("on_train_end")
        self.optimizer.state.clear()

    def measure_gradient(self, rollouts: Rollouts, entries_per_tensor: int) -> tuple[float, list[Tensor]]:
        """Compute a gradient without applying it. Return its norm, and a sample of each tensor's entries."""
        try:
            norm = self._compute_gradient(self._score_rollouts(rollouts))["grad_norm"]
            if not math.isfinite(norm):
                dtype = str(self.language_model.network.dtype).removeprefix("torch.")
                raise not_finite_error("The gradient", dtype)
            entries = []
            for parameter in self._trained_parameters.values():
                gradient = parameter.grad.flatten()
                odd_stride = max(1, len(gradient) // entries_per_tensor) | 1
                entries.append(gradient[::odd_stride].clone())
            return norm, entries
        finally:
            self.optimizer.zero_grad()

    def _score_rollouts(self, rollouts: Rollouts) -> RolloutBatch:
        """Have TRL compute the rewards and the advantages."""
        self.activate_adapter()
        self.model.train()
        self._rollouts = rollouts
        self.has_stepped = True
        # While the adapter is zero, so are the KL and its gradient, and no reference pass is needed.
        self._is_base_model = adapters.is_zero_adapter(self._trained_parameters)
        self.beta = 0.0 if self._is_base_model else self.args.beta
        batch: RolloutBatch = self._generate_and_score_completions(self._next_dataset_rows())
        if self.masks_truncated:
            has_ended = [self.language_model.encoder.has_ended(tokens) for tokens in rollouts.tokens]
            batch["completion_mask"] *= batch["completion_mask"].new_tensor(has_ended)[:, None]
            batch["num_items_in_batch"] = batch["completion_mask"].sum()
        return batch

    def _notify_callbacks(self, event: str) -> None:
        getattr(self.callback_handler, event)(self.args, self.state, self.control)

    def _next_dataset_rows(self) -> list[dict[str, Any]]:
        """The next step's rows of the training dataset, each repeated once per completion of its group."""
        prompts_per_step = self.args.generation_batch_size // self.num_generations
        first = self.state.global_step * prompts_per_step
        rows = (self.train_dataset[index] for index in range(first, first + prompts_per_step))
        return [dict(row) for row in rows for _ in range(self.num_generations)]

    def _compute_gradient(self, batch: RolloutBatch) -> dict[str, float]:
        """Leave the step's clipped gradient in the parameters, and return the metrics to log.

        If memory runs out or float16 overflows, the passes are repeated, with the same result.
        """
        lengths = rollout_lengths(batch["prompt_mask"], batch["completion_mask"])
        rows = list(range(len(lengths)))
        if not (self.beta or self.entropy_coef or self.aux_loss_enabled):
            rows = batch["advantages"].nonzero().flatten().tolist()  # the other rows have a zero gradient
        while True:
            try:
                loss, logps = self._run_backward_passes(batch, self._planner.plan(lengths, rows))
            except (RuntimeError, MemoryError) as error:
                if is_out_of_memory(error) and self._planner.try_shrink(lengths, rows):
                    continue
                raise
            gradients = [parameter.grad for parameter in self._trained_parameters.values()]
            if self._loss_scale.is_enabled:
                torch._foreach_div_(gradients, self._loss_scale.factor)
            norm = torch.nn.utils.clip_grad_norm_(
                self._trained_parameters.values(), self.args.max_grad_norm
            ).item()
            if math.isfinite(norm) or not self._loss_scale.is_enabled:
                break
            if not self._loss_scale.try_lower():
                raise not_finite_error(f"The gradient of step {self.state.global_step + 1}", "float16")
        self._loss_scale.record_success()
        return {"loss": loss, "grad_norm": norm} | self._measure_kl_and_gap(batch, lengths, logps)

    def _run_backward_passes(
        self, batch: RolloutBatch, passes: list[BackwardPass]
    ) -> tuple[float, dict[int, Tensor]]:
        """Accumulate the gradient. Return the loss, and the policy's log-probabilities by row."""
        for parameter in self._trained_parameters.values():
            # Zeros instead of None, so that the optimizer's momentum also acts in a step without any pass.
            parameter.grad = torch.zeros_like(parameter)
        total_loss = torch.zeros((), device=self.accelerator.device)
        logps: dict[int, Tensor] = {}
        self.use_vllm = self._engine is not None  # in the loss, this only turns on importance sampling
        try:
            for rows, activation_checkpointing in passes:
                self._set_activation_checkpointing(activation_checkpointing)
                loss = self._compute_loss(self.model, select_rows(batch, rows))
                if self.loss_type not in _LOSSES_NORMALISED_BY_STEP:
                    loss = loss * (len(rows) / self.args.per_device_train_batch_size)
                (loss * self._loss_scale.factor).backward()
                total_loss += loss.detach()
                logps.update(zip(rows, self._last_logps, strict=True))
        finally:
            self.use_vllm = False
            self._set_activation_checkpointing(False)
        return total_loss.item(), logps

    def _set_activation_checkpointing(self, enabled: bool) -> None:
        network = self.language_model.network
        if enabled and not network.is_activation_checkpointing:
            network.activation_checkpointing_enable()
            network.disable_input_require_grads()  # only the older, reentrant kind needs them
        elif not enabled and network.is_activation_checkpointing:
            network.activation_checkpointing_disable()

    @torch.no_grad()
    def _measure_kl_and_gap(
        self, batch: RolloutBatch, lengths: list[RolloutLength], logps: dict[int, Tensor]
    ) -> dict[str, float]:
        """The KL to the base model and the gap to vLLM's log-probabilities, each as a mean over tokens.

        ``logps`` has the policy's log-probabilities for the rows that were in a backward pass.
        """
        metrics = {"kl": 0.0} if self._is_base_model else {}
        mask = batch["completion_mask"].bool()
        estimates_kl = not self.beta and not self._is_base_model and isinstance(self.model, PeftModel)
        needs_rows_for_gap = self._engine is not None and not logps and not self._is_base_model
        sample = kl_sample_rows(lengths, self.num_generations)
        unscored = [row for row in sample if row not in logps]
        if unscored and (estimates_kl or needs_rows_for_gap):
            logps = logps | dict(zip(unscored, self._log_probs_of_rows(batch, unscored), strict=True))
        if not logps:
            return metrics
        policy = torch.zeros(mask.shape, device=mask.device)
        for row, values in logps.items():
            policy[row, : len(values)] = values
        if self.beta:
            metrics["kl"] = mean_kl(batch["ref_per_token_logps"], policy, mask)
        elif estimates_kl:
            with self.model.disable_adapter():
                reference = self._log_probs_of_rows(batch, sample)
            width = reference.shape[1]
            metrics["kl"] = mean_kl(reference, policy[sample, :width], mask[sample, :width])
        if self._engine:
            scored = list(logps)
            gaps = (policy - batch["sampling_per_token_logps"]).abs()[scored][mask[scored]]
            if len(gaps):
                metrics["sampler_gap"] = gaps.mean().item()
        return metrics

    def _log_probs_of_rows(self, batch: RolloutBatch, rows: list[int]) -> Float[Tensor, "rows tokens"]:
        selected = select_rows(batch, rows)
        input_ids = torch.cat([selected["prompt_ids"], selected["completion_ids"]], dim=1)
        mask = torch.cat([selected["prompt_mask"], selected["completion_mask"]], dim=1)
        width = selected["completion_ids"].shape[1]
        batch_size = self.args.per_device_train_batch_size
        return self._get_per_token_logps_and_entropies(self.model, input_ids, mask, width, batch_size)[0]

    # The methods below override TRL's.

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None]:
        return self._encode_prompts(prompts), None

    def _generate_single_turn(self, *_: Any) -> tuple[list[list[int]], list[list[float]] | None, None]:
        """Give TRL the rollouts that the training loop has already sampled."""
        return self._rollouts.tokens, self._rollouts.logprobs, None

    def _get_per_token_logps_and_entropies(
        self,
        model: torch.nn.Module,
        input_ids: Int[Tensor, "rows length"],
        attention_mask: Int[Tensor, "rows length"],
        logits_to_keep: int,
        batch_size: int | None = None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Compute the completions' log-probabilities and entropies, with prefix trees if the model allows.

        A ``batch_size`` means that no gradient is needed, and that the rows must be divided into passes here.
        """
        trl_method = super()._get_per_token_logps_and_entropies
        result = None
        while result is None:
            sizes = [len(input_ids)]
            if batch_size:
                lengths = rollout_lengths(
                    attention_mask[:, :-logits_to_keep], attention_mask[:, -logits_to_keep:]
                )
                sizes = self._planner.plan_without_gradient(lengths)
            try:
                if self.language_model.uses_prefix_trees:
                    chunks = zip(input_ids.split(sizes), attention_mask.split(sizes), strict=True)
                    outputs = [completion_log_probs(model, ids, mask, logits_to_keep) for ids, mask in chunks]
                    logps, entropies = zip(*outputs, strict=True)
                    result = torch.cat(logps), torch.cat(entropies), None
                else:
                    size = min(batch_size, max(sizes)) if batch_size else None
                    result = trl_method(model, input_ids, attention_mask, logits_to_keep, size, **options)
            except (RuntimeError, MemoryError) as error:
                if not (batch_size and is_out_of_memory(error) and self._planner.try_halve_rows(max(sizes))):
                    raise
        self._last_logps = result[0].detach()
        return result
