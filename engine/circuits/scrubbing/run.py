"""Runs one scrub: a hypothesis and its baselines, on prompts that were not used to choose it."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from shamrun.engine.circuits.components import EMBED, Component
from shamrun.engine.circuits.item_prompts import ItemPrompts
from shamrun.engine.circuits.prompts import PairSource
from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.runtime.encoding import decode_tokens
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.scrubbing.algorithm import Correspondence, Scrubber, Variant
from shamrun.engine.circuits.scrubbing.batches import PromptBatch, PromptBatcher
from shamrun.engine.circuits.scrubbing.dataset import FileDataset, GeneratedDataset, ScrubDataset
from shamrun.engine.circuits.scrubbing.history import record_scrub
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis
from shamrun.engine.circuits.scrubbing.interchange import (
    InterchangeTrial,
    count_interchanges,
    run_interchanges,
)
from shamrun.engine.circuits.scrubbing.item_dataset import ItemDataset
from shamrun.engine.circuits.scrubbing.request import ScrubRequest, check_hypothesis_fits
from shamrun.engine.circuits.scrubbing.result import NodeTestScores, ScrubResult
from shamrun.engine.circuits.scrubbing.summary import summarize_scrub
from shamrun.engine.core import Progress, UserError
from shamrun.engine.tasks import AnnotatedPrompt

RANDOM_HYPOTHESIS_COUNT = 9
_CPU_MEMORY_BUDGET = 2 * 1024**3

# The rows of a batch's stacked logits. ``ScrubResult`` explains each variant of the model.
_MODEL, _EMPTY, _FLOOR, _SCRUBBED, _KEPT_ONLY, _FIRST_TEST = range(6)


def run(request: ScrubRequest, runner: PatchRunner) -> ScrubResult:
    """Answer a request, and add it to the history of the hypotheses that were tried."""
    result = scrub(runner.hooked_model, request, runner.progress)
    summary = summarize_scrub(result, request.hypothesis)
    record_scrub(request, result, summary.result, summary.explained.value if summary.explained else None)
    return result


@torch.no_grad()
def scrub(hooked_model: HookedModel, request: ScrubRequest, progress: Progress) -> ScrubResult:
    """Score the scrubbed model, its baselines and its node tests, and run the interchange interventions."""
    hypothesis, prompts = request.hypothesis, request.prompts
    check_hypothesis_fits(hypothesis, prompts)
    dataset = _open_dataset(hooked_model, prompts, hypothesis)
    batcher = PromptBatcher(DecomposedBlock(hooked_model), dataset, prompts.chat)
    correspondence = _build_correspondence(hooked_model, hypothesis)
    correspondences = [correspondence, *_random_correspondences(hooked_model, correspondence)]
    scrubber = Scrubber(batcher, hypothesis, correspondences, progress.stop_if_preempted)
    tests = _node_tests(hypothesis)
    kept_only = Variant(removed=frozenset(name for name, node in hypothesis.nodes.items() if not node.keep))
    variants = [Variant(), kept_only, *tests.values(), *map(Variant, range(1, len(correspondences)))]
    was_selected_on_this_task = hypothesis.task in (None, prompts.name)
    skip = hypothesis.selected_on if was_selected_on_this_task else 0
    examples = dataset.examples_to_score(skip, request.count)

    texts: list[str] = []
    kl_batches, difference_batches, top_tokens = [], [], []
    without_donor: list[set[str]] = []
    has_floor: list[bool] = []
    trials: dict[str, list[InterchangeTrial]] = {name: [] for name in hypothesis.nodes}
    outputs_by_node = {name: scrubber.count_distinct(name, variants) for name in hypothesis.nodes}
    for batch in _split_into_batches(batcher, examples, hypothesis, outputs_by_node, len(variants)):
        progress.report(100 * len(texts) // len(examples), 100)
        root = scrubber.prepare_root(batch)
        floor_batch = batcher.draw_donors(batch, hypothesis.features, seed_suffix="the floor")
        floor = batcher.block.run_with_cache(floor_batch.tokens, hooked_model.n_layers)
        unscrubbed = map(scrubber.unscrubbed_logits, (root.activations, root.random_activations, floor))
        logits = torch.cat([torch.stack(list(unscrubbed)), scrubber.scrubbed_logits(root, variants)])
        kl_batches.append(_kl_divergences(logits[_MODEL], logits))
        difference_batches.append(_logit_differences(batch, logits))
        texts += [_prompt_text(example) for example in batch.examples]
        top_token_ids = logits[[_MODEL, _SCRUBBED]].argmax(dim=-1).T.tolist()
        top_tokens += [decode_tokens(hooked_model, token_ids) for token_ids in top_token_ids]
        without_donor += root.without_donor
        has_floor += floor_batch.differs_from(batch)
        del root, floor, logits  # so that the next batch has their memory
        for name, node in hypothesis.nodes.items():
            if node.features:
                trials[name] += run_interchanges(
                    scrubber, batcher, correspondence, name, node.features, batch
                )

    kl = torch.cat(kl_batches, dim=1).cpu().numpy()
    differences = torch.cat(difference_batches, dim=1).cpu().numpy()
    if not np.isfinite(kl).all() or kl[_EMPTY].mean() < 1e-5:
        raise UserError(
            "The model's output does not change on a random other prompt, so there is nothing to explain. "
            "Give more prompts that have the same template and the same number of tokens."
        )
    first_random = _FIRST_TEST + len(tests)
    counts_without_donor = Counter(name for names in without_donor for name in sorted(names))
    return ScrubResult(
        prompts=texts,
        top_tokens=top_tokens,
        kl=kl[_SCRUBBED],
        kl_empty=kl[_EMPTY],
        kl_kept=kl[_KEPT_ONLY],
        kl_floor=np.where(has_floor, kl[_FLOOR], np.nan) if hypothesis.features else None,
        kl_random=kl[first_random:],
        logit_differences=differences[[_MODEL, _SCRUBBED, _EMPTY, _KEPT_ONLY]],
        without_donor={name: count / len(texts) for name, count in counts_without_donor.items()},
        interchanges={name: count_interchanges(trials[name]) for name in trials if trials[name]},
        has_donors=[not names for names in without_donor],
        random_logit_differences=differences[first_random:],
        node_tests=[
            NodeTestScores(node=node, feature=feature, kl=kl[row], logit_difference=differences[row])
            for row, (node, feature) in enumerate(tests, _FIRST_TEST)
        ],
    )


def _open_dataset(hooked_model: HookedModel, prompts: PairSource, hypothesis: Hypothesis) -> ScrubDataset:
    if isinstance(prompts, ItemPrompts):
        return ItemDataset(hooked_model, prompts, hypothesis.positions)
    return GeneratedDataset(prompts) if prompts.keep else FileDataset(prompts)


def _node_tests(hypothesis: Hypothesis) -> dict[tuple[str, str | None], Variant]:
    """The variant without each node, and without each of its features, by the node and the feature."""
    tests: dict[tuple[str, str | None], Variant] = {}
    for name, node in hypothesis.nodes.items():
        tests[name, None] = Variant(removed=frozenset([name]))
        for feature in node.features or ():
            tests[name, feature] = Variant(dropped_feature=(name, feature))
    return tests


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
    batcher: PromptBatcher,
    examples: Sequence[AnnotatedPrompt],
    hypothesis: Hypothesis,
    outputs_by_node: Mapping[str, int],
    n_variants: int,
) -> Iterator[PromptBatch]:
    """Batches of prompts with equal length, as large as the memory allows."""
    hooked_model = batcher.block.hooked_model
    by_length = defaultdict(list)
    for example in examples:
        by_length[len(batcher.tokens(example))].append(example)
    on_gpu = hooked_model.device.type == "cuda"
    memory_budget = int(0.4 * torch.cuda.mem_get_info()[0]) if on_gpu else _CPU_MEMORY_BUDGET

    # Count the vectors of size d_model that are held for each token.
    n_inputs = 2 + sum(node.features is not None for node in hypothesis.nodes.values())
    cached_vectors = 6 * hooked_model.n_layers * n_inputs  # two runs per input, with three sites per layer
    node_vectors = sum(
        outputs_by_node[name] * len({part[:2] for part in node.resolve_components(hooked_model.n_layers, 1)})
        for name, node in hypothesis.nodes.items()
    )
    vocabulary_size, d_model = hooked_model.unembed.weight.shape
    for length, group in by_length.items():
        floats_per_prompt = (
            length * d_model * (cached_vectors + node_vectors) + (2 * n_variants + 10) * vocabulary_size
        )
        batch_size = max(1, memory_budget // (4 * floats_per_prompt))
        for first in range(0, len(group), batch_size):
            yield batcher.make_batch(group[first : first + batch_size])
