"""TRL's GRPOTrainer, made to take one step at a time and to forward each group's prompt once.

This is the only module that overrides TRL's private methods. Rewards, advantages, the loss, the optimizer
and its schedule stay TRL's own. tests/engine/training/test_trainer.py holds the result equal to the stock
trainer's, and fails when TRL changes any method that this stands on.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from peft import PeftModel
from torch import Tensor
from trl import GRPOTrainer

from shamrun.engine.model import (
    LanguageModel,
    Sampling,
    VllmEngine,
    adapters,
    is_out_of_memory,
    not_finite_error,
)
from shamrun.engine.training.log_probs import score_completions
from shamrun.engine.training.loss_scaling import LossScale
from shamrun.engine.training.passes import Lengths, Pass, PassPlanner

KL_SAMPLE_TOKENS = 2048
"""A KL that is only logged is estimated from about this many of a step's tokens."""
_NORMALISED_BY_STEP = ("dapo", "cispo")
"""These losses divide by the tokens of the whole step. The others divide by the size of the pass."""
_BY_COMPLETION_TOKEN = (
    "completion_ids",
    "completion_mask",
    "sampling_per_token_logps",
    "ref_per_token_logps",
)

Batch = dict[str, Any]
"""TRL's tensors for some completions, one row for each."""


class Rollouts(NamedTuple):
    """The completions of one step, and their log-probabilities if vLLM sampled them."""

    tokens: list[list[int]]
    logprobs: list[list[float]] | None


class SharedPromptTrainer(GRPOTrainer):
    """The trainer of one run. ``loop.train_together`` drives it, in place of ``train``."""

    def __init__(
        self,
        language_model: LanguageModel,
        encode: Callable[[list[str]], list[list[int]]],
        planner: PassPlanner,
        engine: VllmEngine | None = None,
        **kwargs: Any,
    ) -> None:
        """With an engine, rollouts come from vLLM."""
        super().__init__(processing_class=language_model.encoder.tokenizer, **kwargs)
        self.language_model, self._encode, self._planner, self._engine = (
            language_model,
            encode,
            planner,
            engine,
        )
        self.eos_token_ids = sorted(language_model.encoder.stop_tokens)
        self.sampling = Sampling(self.max_completion_length, self.temperature, self.top_p, self.top_k)
        # TRL would take a completion that ends at a stop text for a truncated one, so they are masked here.
        self.masks_truncated, self.mask_truncated_completions = self.args.mask_truncated_completions, False
        self.has_stepped = self.is_finished = False
        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self._own_weights = {name: parameter.data for name, parameter in self._trained.items()}
        self._loss_scale = LossScale(language_model.network.dtype)

    def keep_own_weights(self) -> None:
        """Train a copy of the adapter, since other runs use the same model."""
        self._own_weights = {name: weight.clone() for name, weight in self._own_weights.items()}

    def activate(self) -> None:
        """Put this run's adapter into the model. Nothing is copied."""
        for name, parameter in self._trained.items():
            parameter.data = self._own_weights[name]

    def begin(self) -> None:
        """Make the optimizer, and tell the callbacks, which may restore a saved state."""
        self.activate()
        self.weights = adapters.weights_of(self.model)
        """This run's own tensors, which the optimizer changes in place."""
        self.create_optimizer_and_scheduler(self.args.max_steps)
        self.callback_handler.optimizer, self.callback_handler.lr_scheduler = (
            self.optimizer,
            self.lr_scheduler,
        )
        self.state.max_steps, self.state.logging_steps = self.args.max_steps, 1
        self.current_gradient_accumulation_steps = self.args.gradient_accumulation_steps
        self._tell_callbacks("on_train_begin")

    def next_prompts(self) -> tuple[list[list[int]], list[list[int]]]:
        """The prompt and the random seed of each completion of the next step."""
        prompts = self._encode([row["prompt"] for row in self._next_rows()])
        return prompts, [
            [self.args.seed, self.state.global_step, k, *b"rollout"] for k in range(len(prompts))
        ]

    def learn(self, rollouts: Rollouts) -> None:
        """Take one optimizer step on the completions of ``next_prompts``."""
        if self._engine:
            self._engine.require_finite(rollouts.logprobs or [])
        try:
            logs = self._compute_gradient(self._score(rollouts)) | {
                "learning_rate": self._get_learning_rate()
            }
            if self._engine and "sampler_gap" in logs and math.isfinite(logs["grad_norm"]):
                self._engine.require_close(logs["sampler_gap"])
            self._tell_callbacks("on_pre_optimizer_step")
            self.optimizer.step()
            self.lr_scheduler.step()
        finally:
            self.optimizer.zero_grad()  # the next run to use the model must not inherit them
        self.state.global_step += 1
        self._tell_callbacks("on_step_end")
        self._metrics["train"].pop("kl", None)  # TRL's is a mean over passes, and so depends on their sizes
        self.log(logs)
        if self.state.global_step >= self.state.max_steps:
            self.finish_run()

    def finish_run(self) -> None:
        """Take no more steps."""
        self.is_finished = True
        self._tell_callbacks("on_train_end")
        self.optimizer.state.clear()  # its memory is for the runs that have yet to start

    def gradient_on(self, rollouts: Rollouts, count: int) -> tuple[float, list[Tensor]]:
        """The norm of the gradient that ``learn`` would take, and about ``count`` numbers of each tensor."""
        try:
            norm = self._compute_gradient(self._score(rollouts))["grad_norm"]
            if not math.isfinite(norm):
                raise not_finite_error("The gradient", str(self.language_model.network.dtype).split(".")[1])
            gradients = (parameter.grad.flatten() for parameter in self._trained.values())
            return norm, [each[:: max(1, len(each) // count) | 1].clone() for each in gradients]
        finally:
            self.optimizer.zero_grad()

    def _score(self, rollouts: Rollouts) -> Batch:
        """Have TRL work out the rewards and the advantages."""
        self.activate()
        self.model.train()
        self._rollouts, self.has_stepped = rollouts, True
        # Until an adapter acts, the KL and its gradient are exactly zero, and need no reference.
        self._is_base = adapters.is_inert(self._trained)
        self.beta = 0.0 if self._is_base else self.args.beta
        batch: Batch = self._generate_and_score_completions(self._next_rows())
        if self.masks_truncated:
            has_ended = [*map(self.language_model.encoder.has_ended, rollouts.tokens)]
            batch["completion_mask"] *= batch["completion_mask"].new_tensor(has_ended)[:, None]
            batch["num_items_in_batch"] = batch["completion_mask"].sum()
        return batch

    def _tell_callbacks(self, event: str) -> None:
        getattr(self.callback_handler, event)(self.args, self.state, self.control)

    def _next_rows(self) -> list[dict[str, Any]]:
        prompts = self.args.generation_batch_size // self.num_generations
        first = self.state.global_step * prompts
        rows = (self.train_dataset[k] for k in range(first, first + prompts))
        return [dict(row) for row in rows for _ in range(self.num_generations)]

    def _compute_gradient(self, batch: Batch) -> dict[str, float]:
        """Leave the step's clipped gradient in the parameters, and return what is logged about it.

        The passes are made again, with the same result, if memory runs out or float16 overflows.
        """
        lengths = _lengths(batch["prompt_mask"], batch["completion_mask"])
        rows = list(range(len(lengths)))
        if not (self.beta or self.entropy_coef or self.aux_loss_enabled):
            rows = batch["advantages"].nonzero().flatten().tolist()  # the gradient of the others is zero
        while True:
            try:
                loss, logps = self._backward(batch, self._planner.plan(lengths, rows))
            except (RuntimeError, MemoryError) as error:
                if is_out_of_memory(error) and self._planner.shrink(lengths, rows):
                    continue
                raise
            gradients = [parameter.grad for parameter in self._trained.values()]
            if self._loss_scale.is_used:
                torch._foreach_div_(gradients, self._loss_scale.factor)
            norm = torch.nn.utils.clip_grad_norm_(self._trained.values(), self.args.max_grad_norm).item()
            if math.isfinite(norm) or not self._loss_scale.is_used:
                break
            if not self._loss_scale.lower():
                raise not_finite_error(f"The gradient of step {self.state.global_step + 1}", "float16")
        self._loss_scale.note_good_step()
        return {"loss": loss, "grad_norm": norm} | self._measure(batch, lengths, logps)

    def _backward(self, batch: Batch, passes: list[Pass]) -> tuple[float, dict[int, Tensor]]:
        """Accumulate the gradient. Return the loss, and the policy's log-probabilities of each row."""
        for parameter in self._trained.values():
            # Zeros, not none: the optimizer's momentum acts in a step with no pass too.
            parameter.grad = torch.zeros_like(parameter)
        total, logps = torch.zeros((), device=self.accelerator.device), dict[int, Tensor]()
        self.use_vllm = self._engine is not None  # here it only has TRL correct for the sampler
        try:
            for rows, recomputes in passes:
                self._set_activation_checkpointing(recomputes)
                loss = self._compute_loss(self.model, _select(batch, rows))
                if self.loss_type not in _NORMALISED_BY_STEP:
                    loss = loss * (len(rows) / self.args.per_device_train_batch_size)
                (loss * self._loss_scale.factor).backward()
                total += loss.detach()
                logps.update(zip(rows, self._last_logps, strict=True))
        finally:
            self.use_vllm = False
            self._set_activation_checkpointing(False)
        return total.item(), logps

    def _set_activation_checkpointing(self, is_wanted: bool) -> None:
        network = self.language_model.network
        if is_wanted and not network.is_activation_checkpointing:
            network.activation_checkpointing_enable()
            network.disable_input_require_grads()  # only the older, reentrant kind needs them
        elif not is_wanted and network.is_activation_checkpointing:
            network.activation_checkpointing_disable()

    @torch.no_grad()
    def _measure(self, batch: Batch, lengths: list[Lengths], logps: dict[int, Tensor]) -> dict[str, float]:
        """The KL to the base model and the gap to vLLM's log-probabilities, each as a mean over tokens."""
        found, mask = {"kl": 0.0} if self._is_base else {}, batch["completion_mask"].bool()
        estimates_kl = not self.beta and not self._is_base and isinstance(self.model, PeftModel)
        sample = _sample_of_rows(lengths, self.num_generations)
        needs_sample = estimates_kl or (self._engine and not logps and not self._is_base)
        if needs_sample and (unscored := [row for row in sample if row not in logps]):
            logps = logps | dict(zip(unscored, self._log_probs(batch, unscored), strict=True))
        if not logps:
            return found
        policy = torch.zeros(mask.shape, device=mask.device)
        for row, values in logps.items():
            policy[row, : len(values)] = values
        if self.beta:
            found["kl"] = _mean_kl(batch["ref_per_token_logps"], policy, mask)
        elif estimates_kl:
            with self.model.disable_adapter():
                reference = self._log_probs(batch, sample)
            width = reference.shape[1]
            found["kl"] = _mean_kl(reference, policy[sample, :width], mask[sample, :width])
        if self._engine:
            gaps = (policy - batch["sampling_per_token_logps"]).abs()[[*logps]][mask[[*logps]]]
            found |= {"sampler_gap": gaps.mean().item()} if len(gaps) else {}
        return found

    def _log_probs(self, batch: Batch, rows: list[int]) -> Float[Tensor, "rows tokens"]:
        chosen = _select(batch, rows)
        ids = torch.cat([chosen["prompt_ids"], chosen["completion_ids"]], dim=1)
        mask = torch.cat([chosen["prompt_mask"], chosen["completion_mask"]], dim=1)
        size, width = self.args.per_device_train_batch_size, chosen["completion_ids"].shape[1]
        return self._get_per_token_logps_and_entropies(self.model, ids, mask, width, size)[0]

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None]:
        return self._encode(prompts), None

    def _generate_single_turn(self, *_: Any) -> tuple[list[list[int]], list[list[float]] | None, None]:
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
        """With ``batch_size``, no gradient is wanted, and the rows have yet to be divided into passes."""
        stock, scored = super()._get_per_token_logps_and_entropies, None
        while scored is None:
            sizes = [len(input_ids)]
            if batch_size:
                lengths = _lengths(attention_mask[:, :-logits_to_keep], attention_mask[:, -logits_to_keep:])
                sizes = self._planner.sizes_without_gradient(lengths)
            try:
                if self.language_model.shares_prefixes:
                    chunks = zip(input_ids.split(sizes), attention_mask.split(sizes), strict=True)
                    parts = [score_completions(model, *chunk, logits_to_keep) for chunk in chunks]
                    logps, entropies = zip(*parts, strict=True)
                    scored = torch.cat(logps), torch.cat(entropies), None
                else:
                    size = batch_size and min(batch_size, max(sizes))
                    scored = stock(model, input_ids, attention_mask, logits_to_keep, size, **options)
            except (RuntimeError, MemoryError) as error:
                if not (batch_size and is_out_of_memory(error) and self._planner.halve_rows(max(sizes))):
                    raise
        self._last_logps = scored[0].detach()
        return scored


def _lengths(prompt_mask: Tensor, completion_mask: Tensor) -> list[Lengths]:
    return list(map(Lengths, prompt_mask.sum(1).tolist(), completion_mask.sum(1).tolist()))


def _select(batch: Batch, rows: list[int]) -> Batch:
    """Some rows of a batch, without the padding that all of their completions have."""
    index = torch.tensor(rows, device=batch["advantages"].device)
    chosen = {name: value[index] if value.ndim else value for name, value in batch.items()}
    width = max(1, int(chosen["completion_mask"].sum(1).max()))
    return chosen | {name: chosen[name][:, :width] for name in _BY_COMPLETION_TOKEN if name in chosen}


def _sample_of_rows(lengths: Sequence[Lengths], group_size: int) -> list[int]:
    """The first few completions of every group. A completion's place says nothing about its reward."""
    tokens = max(1, sum(each.completion for each in lengths))
    from_each = math.ceil(group_size * KL_SAMPLE_TOKENS / tokens)
    return [row for row in range(len(lengths)) if row % group_size < from_each]


def _mean_kl(reference: Tensor, policy: Tensor, mask: Tensor) -> float:
    """TRL's estimator of the KL from the policy to the reference, as a mean over the tokens in the mask."""
    ratio = (reference - policy)[mask]
    return float((ratio.exp() - ratio - 1).sum() / max(len(ratio), 1))
