"""Runs one scrub: a hypothesis and its baselines, on prompts that were not used to choose it."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from shamrun.engine.circuits.components import EMBED, Component
from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.runtime.encoding import decode_tokens
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.scrubbing.algorithm import Correspondence, Scrubber, ScrubInput
from shamrun.engine.circuits.scrubbing.batches import PromptBatch, PromptBatcher
from shamrun.engine.circuits.scrubbing.dataset import ScrubDataset
from shamrun.engine.circuits.scrubbing.history import record_scrub
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis
from shamrun.engine.circuits.scrubbing.interchange import (
    InterchangeTrial,
    count_interchanges,
    run_interchanges,
)
from shamrun.engine.circuits.scrubbing.request import ScrubRequest
from shamrun.engine.circuits.scrubbing.result import ScrubResult
from shamrun.engine.circuits.scrubbing.validation import require_valid_hypothesis
from shamrun.engine.core import Progress, UserError
from shamrun.engine.tasks import AnnotatedPrompt

RANDOM_HYPOTHESIS_COUNT = 9
_FLOOR_NAME = "the floor"
"""Names the draws for the floor: the whole model on a prompt that agrees on all the hypothesis's features.

It also seeds those draws, so rewording it would change results.
"""
_CPU_MEMORY_BUDGET = 2 * 1024**3

# The rows of a batch's stacked logits. ``ScrubResult`` explains each variant of the model.
_MODEL, _SCRUBBED, _EMPTY, _KEPT_ONLY, _FLOOR, _FIRST_RANDOM = range(6)


def run(request: ScrubRequest, runner: PatchRunner) -> ScrubResult:
    """Answer a request, and add it to the history of the hypotheses that were tried."""
    result = scrub(runner.hooked_model, request, runner.progress)
    record_scrub(request, result)
    return result


@torch.no_grad()
def scrub(hooked_model: HookedModel, request: ScrubRequest, progress: Progress) -> ScrubResult:
    """Score the scrubbed model and its baselines, and run the interchange interventions."""
    hypothesis = request.hypothesis
    dataset = ScrubDataset(request.prompts)
    require_valid_hypothesis(hypothesis, request.prompts.name, dataset.features, dataset.positions)
    batcher = PromptBatcher(DecomposedBlock(hooked_model), dataset, request.prompts.chat)
    correspondence = _build_correspondence(hooked_model, hypothesis)
    variants = _ModelVariants(batcher, hypothesis, correspondence, progress)
    was_selected_on_this_task = hypothesis.task in (None, request.prompts.name)
    skip = hypothesis.selected_on if was_selected_on_this_task else 0
    examples = dataset.examples_to_score(skip, request.count)

    prompts: list[str] = []
    kl_batches, difference_batches, top_tokens = [], [], []
    trials: dict[str, list[InterchangeTrial]] = {name: [] for name in hypothesis.nodes}
    for batch in _split_into_batches(batcher, examples, hypothesis):
        progress.report(100 * len(prompts) // len(examples), 100)
        logits = variants.logits(batch)
        kl_batches.append(_kl_divergences(logits[_MODEL], logits))
        difference_batches.append(_logit_differences(batch, logits))
        prompts += [_prompt_text(example) for example in batch.examples]
        top_token_ids = logits[: _SCRUBBED + 1].argmax(dim=-1).T.tolist()
        top_tokens += [decode_tokens(hooked_model, token_ids) for token_ids in top_token_ids]
        for name, node in hypothesis.nodes.items():
            if node.features:
                trials[name] += run_interchanges(
                    variants.scrubber, batcher, correspondence, name, node.features, batch
                )

    kl = torch.cat(kl_batches, dim=1).cpu().numpy()
    logit_differences = torch.cat(difference_batches, dim=1).cpu().numpy()
    if not np.isfinite(kl).all() or kl[_EMPTY].mean() < 1e-5:
        raise UserError(
            "The model's output does not change on a random other prompt, so there is nothing to explain. "
            "Give more prompts that have the same template and the same number of tokens."
        )
    return ScrubResult(
        prompts=prompts,
        top_tokens=top_tokens,
        kl=kl[_SCRUBBED],
        kl_empty=kl[_EMPTY],
        kl_kept=kl[_KEPT_ONLY],
        kl_floor=kl[_FLOOR] if hypothesis.rung == 3 else None,
        kl_random=kl[_FIRST_RANDOM:],
        logit_differences=logit_differences[: _EMPTY + 1],
        without_donor={
            name or "": count / batcher.draws[name]
            for name, count in batcher.draws_without_donor.items()
            if count
        },
        interchanges={name: count_interchanges(trials[name]) for name in trials if trials[name]},
    )


class _ModelVariants:
    """Runs the model, the scrubbed model and all baselines on a batch."""

    def __init__(
        self,
        batcher: PromptBatcher,
        hypothesis: Hypothesis,
        correspondence: Correspondence,
        progress: Progress,
    ) -> None:
        self._batcher = batcher
        self._hypothesis = hypothesis
        random_correspondences = _random_correspondences(batcher.block.hooked_model, correspondence)
        self.scrubber = Scrubber(
            batcher, hypothesis, [correspondence, *random_correspondences], progress.stop_if_preempted
        )
        # Only kept nodes feed anything here, which shows what the kept components achieve by themselves.
        kept_edges = tuple(
            (source, target) for source, target in hypothesis.edges if hypothesis.nodes[source].keep
        )
        kept_only = hypothesis.model_copy(update={"edges": kept_edges})
        self._kept_only_scrubber = Scrubber(batcher, kept_only, [correspondence], progress.stop_if_preempted)

    def logits(self, batch: PromptBatch) -> Float[Tensor, "variants batch vocabulary"]:
        """The next-token logits of every variant, in the order of ``_MODEL`` to ``_FIRST_RANDOM``."""
        scrubber, block = self.scrubber, self._batcher.block
        root = scrubber.prepare_root(batch)
        model = scrubber.unscrubbed_logits(root.activations)
        scrubbed, *random_hypotheses = scrubber.scrubbed_logits(root)
        floor = model  # a placeholder, since a hypothesis without features has no floor
        if self._hypothesis.rung == 3:
            donors = self._batcher.draw_donors(
                batch, self._hypothesis.features, node=_FLOOR_NAME, seed_suffix=_FLOOR_NAME
            )
            floor = scrubber.unscrubbed_logits(
                block.run_with_cache(donors.tokens, block.hooked_model.n_layers)
            )
        same_draws = ScrubInput(batch, root.activations, root.random_activations)
        kept_only = self._kept_only_scrubber.scrubbed_logits(same_draws)[0]
        empty = scrubber.unscrubbed_logits(root.random_activations)
        return torch.stack([model, scrubbed, empty, kept_only, floor, *random_hypotheses])


def _kl_divergences(
    model_logits: Float[Tensor, "batch vocabulary"],
    variant_logits: Float[Tensor, "variants batch vocabulary"],
) -> Float[Tensor, "variants batch"]:
    log_probs = model_logits.log_softmax(dim=-1)
    divergences = [
        (log_probs.exp() * (log_probs - logits.log_softmax(dim=-1))).sum(dim=-1) for logits in variant_logits
    ]
    return torch.stack(divergences).clamp(min=0)


def _logit_differences(
    batch: PromptBatch, logits: Float[Tensor, "variants batch vocabulary"]
) -> Float[Tensor, "variants batch"]:
    """The logit of the answer's first token minus that of the distractor's."""
    answer_tokens = [batch.batcher.answer_tokens(example) for example in batch.examples]
    answer_logits = logits.gather(2, torch.tensor([answer_tokens] * len(logits), device=logits.device))
    return answer_logits[..., 0] - answer_logits[..., 1]


def _prompt_text(example: AnnotatedPrompt) -> str:
    """The prompt or, for a conversation, its last message."""
    return example.prompt if isinstance(example.prompt, str) else example.prompt[-1].content


def _build_correspondence(hooked_model: HookedModel, hypothesis: Hypothesis) -> Correspondence:
    """Each node's components. Refuses any that the model does not have."""
    correspondence = {
        name: frozenset(node.resolve_components(hooked_model.n_layers, hooked_model.n_heads))
        for name, node in hypothesis.nodes.items()
    }
    for name, components in correspondence.items():
        if unknown := sorted(components - {EMBED, *hooked_model.components()}):
            raise UserError(
                f"The node {name} has {unknown[0]}, but this model has {hooked_model.n_layers} layers of "
                f"{hooked_model.n_heads} heads, each counted from 0."
            )
    return correspondence


def _random_correspondences(
    hooked_model: HookedModel, correspondence: Correspondence
) -> list[Correspondence]:
    """The same graph with each layer's heads shuffled, which preserves its size and its order of layers.

    There are none if shuffling changes nothing, as when the nodes hold all heads or no heads.
    """
    rng = random.Random(0)
    n_heads = hooked_model.n_heads
    shuffled = []
    for _ in range(RANDOM_HYPOTHESIS_COUNT):
        permutations = [rng.sample(range(n_heads), n_heads) for _ in range(hooked_model.n_layers)]
        shuffled.append(
            {
                name: frozenset(_permute_head(component, permutations) for component in components)
                for name, components in correspondence.items()
            }
        )
    return shuffled if any(other != correspondence for other in shuffled) else []


def _permute_head(component: Component, permutations: list[list[int]]) -> Component:
    if component.kind != "head":
        return component
    return component._replace(number=permutations[component.layer][component.number])


def _split_into_batches(
    batcher: PromptBatcher, examples: Sequence[AnnotatedPrompt], hypothesis: Hypothesis
) -> Iterator[PromptBatch]:
    """Batches of prompts with equal length, as large as the memory allows."""
    hooked_model = batcher.block.hooked_model
    by_length = defaultdict(list)
    for example in examples:
        by_length[len(batcher.tokens(example))].append(example)
    on_gpu = hooked_model.device.type == "cuda"
    memory_budget = int(0.4 * torch.cuda.mem_get_info()[0]) if on_gpu else _CPU_MEMORY_BUDGET

    # Count the vectors of size d_model that are held for each token.
    nodes = hypothesis.nodes.values()
    n_inputs = 1 + sum(node.features is not None for node in nodes)
    cached_vectors = 6 * hooked_model.n_layers * n_inputs  # two runs per input, with three sites per layer
    n_node_sites = sum(min(len(node.components), 2 * hooked_model.n_layers) for node in nodes)
    node_vectors = (1 + RANDOM_HYPOTHESIS_COUNT) * n_node_sites
    vocabulary_size, d_model = hooked_model.unembed.weight.shape
    for length, group in by_length.items():
        floats_per_prompt = length * d_model * (cached_vectors + node_vectors) + 40 * vocabulary_size
        batch_size = max(1, memory_budget // (4 * floats_per_prompt))
        for first in range(0, len(group), batch_size):
            yield batcher.make_batch(group[first : first + batch_size])
