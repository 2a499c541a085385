"""TRL's GRPOTrainer, made to forward each group's prompt once.

This is the only module that overrides TRL's private methods. Advantages and the loss stay TRL's own.
tests/engine/training/test_trainer.py holds it equal to the stock trainer, and fails when TRL changes
any method that it stands on.
"""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from trl import GRPOTrainer
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import split_tensor_dict

from shamrun.engine.model.loading import LanguageModel
from shamrun.engine.model.prefix_tree import PrefixTree
from shamrun.engine.model.sampling import Sampling, generate

Scored = tuple[Tensor, Tensor | None, Tensor | None]


class SharedPromptTrainer(GRPOTrainer):
    def __init__(self, language_model: LanguageModel, **kwargs: Any) -> None:
        super().__init__(processing_class=language_model.tokenizer, **kwargs)
        self.language_model = language_model
        self._passes: list[dict[str, Any]] = []

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None]:
        return self.language_model.encode(prompts), None

    def _generate_single_turn(
        self, prompt_ids: list[list[int]], images: None, num_generations: int
    ) -> tuple[list[list[int]], None, None]:
        sampling = Sampling(self.max_completion_length, self.temperature, self.top_p, self.top_k)
        seeds = [[self.args.seed, self.state.global_step, row, *b"rollout"] for row in range(len(prompt_ids))]
        with disable_gradient_checkpointing(self.model, self.args.gradient_checkpointing_kwargs):
            return generate(self.language_model, prompt_ids, sampling, seeds), None, None

    def _prepare_inputs(self, generation_batch: list[dict[str, Any]]) -> dict[str, Any]:
        """Split a step into backward passes without TRL's shuffle, which would part the groups."""
        if not self._passes:
            scored = self._generate_and_score_completions(generation_batch)
            self._passes = split_tensor_dict(scored, self.args.steps_per_generation)
        return self._passes.pop(0)

    def _compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any]) -> Any:
        """TRL measures the KL only when it is penalised. It is logged here in any case."""
        if self.beta != 0:
            return super()._compute_loss(model, inputs)
        ids = torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], dim=1)
        mask = torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], dim=1)
        with torch.no_grad(), self.model.disable_adapter():
            base = self._get_per_token_logps_and_entropies(
                model, ids, mask, inputs["completion_ids"].shape[1]
            )[0]
        loss = super()._compute_loss(model, inputs)
        gap = (base - self._last_logps)[inputs["completion_mask"].bool()]
        self._metrics["train"]["kl"].append((gap.exp() - gap - 1).mean().item())
        return loss

    def _get_per_token_logps_and_entropies(
        self,
        model: torch.nn.Module,
        input_ids: Int[Tensor, "rows length"],
        attention_mask: Int[Tensor, "rows length"],
        logits_to_keep: int,
        batch_size: int | None = None,
        **options: Any,
    ) -> Scored:
        scored: Scored
        if self.language_model.shares_prefixes:
            size = batch_size or len(input_ids)
            chunks = zip(input_ids.split(size), attention_mask.split(size), strict=True)
            logps, entropies = zip(
                *(self._score(model, *chunk, logits_to_keep) for chunk in chunks), strict=True
            )
            scored = torch.cat(logps), torch.cat(entropies), None
        else:
            stock = super()._get_per_token_logps_and_entropies
            scored = stock(model, input_ids, attention_mask, logits_to_keep, batch_size, **options)
        self._last_logps = scored[0].detach()
        return scored

    def _score(
        self,
        model: torch.nn.Module,
        ids: Int[Tensor, "rows length"],
        mask: Int[Tensor, "rows length"],
        keep: int,
    ) -> tuple[Float[Tensor, "rows keep"], Float[Tensor, "rows keep"]]:
        """The log-probability and entropy at each row's last ``keep`` tokens, 0 where they are padding."""
        real = mask.bool()
        rows = [row[kept].tolist() for row, kept in zip(ids.cpu(), real.cpu(), strict=True)]
        tree = PrefixTree.of([row[:-1] for row in rows], ids.device)  # a last token predicts nothing
        scored = real[:, -keep:]
        nodes = [
            n for path, count in zip(tree.paths, scored.sum(1).tolist(), strict=True) for n in path[-count:]
        ]
        wanted = torch.stack([torch.tensor(nodes, device=ids.device), ids[:, -keep:][scored]])
        (sources, targets), back = wanted.unique(dim=1, return_inverse=True)

        def only_sources(module: torch.nn.Module, arguments: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state.index_select(1, sources)

        # TRL's head scores every hidden state that the backbone hands it, so hand it only those needed.
        with self.language_model.network.base_model.register_forward_hook(only_sources):
            output = model(**tree.inputs(), shift_labels=targets[None], fused_lm_head=True)
        blank = output.log_probs.new_zeros(scored.shape)
        logps, entropy = (values[0].index_select(0, back) for values in (output.log_probs, output.entropy))
        return blank.masked_scatter(scored, logps), blank.masked_scatter(scored, entropy)
