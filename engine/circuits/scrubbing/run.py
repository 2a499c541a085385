"""One scrub: a hypothesis beside its baselines, on prompts that did not choose it."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from shamrun.engine.circuits.components import EMBED, Component
from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.runtime.encoding import words
from shamrun.engine.circuits.runtime.hooked_model import Hook, HookedModel
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.scrubbing.algorithm import Context, Correspondence, Scrubber
from shamrun.engine.circuits.scrubbing.batches import PromptBatch, PromptBatcher
from shamrun.engine.circuits.scrubbing.dataset import ScrubDataset
from shamrun.engine.circuits.scrubbing.history import record_scrub
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis, require_sound
from shamrun.engine.circuits.scrubbing.request import ScrubRequest
from shamrun.engine.circuits.scrubbing.result import Interchange, ScrubResult
from shamrun.engine.core import Progress, UserError
from shamrun.engine.tasks import AnnotatedPrompt

RANDOM_HYPOTHESES = 9
_FLOOR = "the floor"
_CPU_BUDGET = 2 * 1024**3


def run(request: ScrubRequest, runner: PatchRunner) -> ScrubResult:
    """Answer a request, and add it to the history of the hypotheses that were tried."""
    result = scrub(runner.hooked_model, request, runner.progress)
    record_scrub(request, result)
    return result


@torch.no_grad()
def scrub(hooked_model: HookedModel, request: ScrubRequest, progress: Progress) -> ScrubResult:
    hypothesis, dataset = request.hypothesis, ScrubDataset(request.prompts)
    require_sound(hypothesis, request.prompts.name, dataset.features, dataset.positions)
    batcher, correspondence = (
        PromptBatcher(DecomposedBlock(hooked_model), dataset, request.prompts.chat),
        _correspondence(hooked_model, hypothesis),
    )
    rivals = _random_correspondences(hooked_model, correspondence)
    scrubber = Scrubber(batcher, hypothesis, [correspondence, *rivals], progress.stop_if_preempted)
    # The same draws with nothing in the nodes: what the kept components achieve by themselves.
    kept_edges = tuple(edge for edge in hypothesis.edges if hypothesis.nodes[edge[0]].keep)
    bare = Scrubber(
        batcher,
        hypothesis.model_copy(update={"edges": kept_edges}),
        [correspondence],
        progress.stop_if_preempted,
    )
    examples = dataset.scored(
        hypothesis.selected_on * (hypothesis.task in (None, request.prompts.name)), request.count
    )
    divergences, differences, tops = [], [], []
    ordered: list[AnnotatedPrompt] = []
    trials: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    for batch in _batches(batcher, examples, hypothesis):
        progress.report(100 * len(ordered) // len(examples), 100)
        root = scrubber.root(batch)
        real, scrubbed = scrubber.unscrubbed(root.own), scrubber.scrubbed(root)
        floor = real
        if hypothesis.rung == 3:
            agreeing = batcher.donors(batch, hypothesis.features, _FLOOR, _FLOOR)
            floor = scrubber.unscrubbed(batcher.block.record(agreeing.tokens, hooked_model.layers))
        kept = bare.scrubbed(Context(batch, root.own, root.random))[0]
        logits = torch.stack(
            [real, scrubbed[0], scrubber.unscrubbed(root.random), kept, floor, *scrubbed[1:]]
        )
        divergences.append(_kl(real, logits))
        both = logits.gather(
            2,
            torch.tensor([[*map(batcher.answers, batch.examples)]] * len(logits), device=hooked_model.device),
        )
        differences.append(both[..., 0] - both[..., 1])
        ordered += batch.examples
        tops += [words(hooked_model, row) for row in logits[:2].argmax(dim=-1).T.tolist()]
        for name, node in hypothesis.nodes.items():
            trials[name] += (
                _interchange(scrubber, batcher, correspondence, name, node.features, batch)
                if node.features
                else []
            )
    kl, ld = (torch.cat(parts, dim=1).cpu().numpy() for parts in (divergences, differences))
    if not np.isfinite(kl).all() or kl[2].mean() < 1e-5:
        raise UserError(
            "The model's output is the same on a random donor, so there is nothing to explain. Give more "
            "prompts of one template and one length in tokens."
        )
    return ScrubResult(
        prompts=[s.prompt if isinstance(s.prompt, str) else s.prompt[-1].content for s in ordered],
        top_tokens=tops,
        kl=kl[1],
        kl_empty=kl[2],
        kl_kept=kl[3],
        kl_floor=kl[4] if hypothesis.rung == 3 else None,
        kl_random=kl[5:],
        logit_differences=ld[:3],
        without_donor={
            name or "": count / batcher.draws[name] for name, count in batcher.without_donor.items() if count
        },
        interchanges={
            name: Interchange(
                trials=len(found),
                right=sum(right for right, _ in found),
                changing=sum(changes for _, changes in found),
                right_changing=sum(right and changes for right, changes in found),
            )
            for name, found in trials.items()
            if found
        },
    )


def _kl(real: Float[Tensor, "batch vocabulary"], others: Float[Tensor, "others batch vocabulary"]) -> Tensor:
    ours = real.log_softmax(dim=-1)
    return torch.stack([(ours.exp() * (ours - o.log_softmax(dim=-1))).sum(dim=-1) for o in others]).clamp(
        min=0
    )


def _correspondence(hooked_model: HookedModel, hypothesis: Hypothesis) -> Correspondence:
    correspondence = {
        name: frozenset(node.parts(hooked_model.layers, hooked_model.heads))
        for name, node in hypothesis.nodes.items()
    }
    for name, parts in correspondence.items():
        if strangers := sorted(parts - {EMBED, *hooked_model.components()}):
            raise UserError(
                f"The node {name} has {strangers[0]}, but this model has {hooked_model.layers} layers of "
                f"{hooked_model.heads} heads, each counted from 0."
            )
    return correspondence


def _random_correspondences(
    hooked_model: HookedModel, correspondence: Correspondence
) -> list[Correspondence]:
    """The same graph with each layer's heads shuffled, which keeps its size and its order."""
    rng, correspondences = random.Random(0), []
    for _ in range(RANDOM_HYPOTHESES):
        orders = [
            rng.sample(range(hooked_model.heads), hooked_model.heads) for _ in range(hooked_model.layers)
        ]

        def moved(part: Component, orders: list[list[int]] = orders) -> Component:
            return part._replace(number=orders[part.layer][part.number]) if part.kind == "head" else part

        correspondences.append({name: frozenset(map(moved, parts)) for name, parts in correspondence.items()})
    return correspondences if any(other != correspondence for other in correspondences) else []


def _batches(
    batcher: PromptBatcher, examples: Sequence[AnnotatedPrompt], hypothesis: Hypothesis
) -> Iterator[PromptBatch]:
    hooked_model, groups = batcher.block.hooked_model, defaultdict(list)
    for example in examples:
        groups[len(batcher.tokens(example))].append(example)
    budget = int(0.4 * torch.cuda.mem_get_info()[0]) if hooked_model.device.type == "cuda" else _CPU_BUDGET
    vocabulary, width = hooked_model.unembed.weight.shape
    runs = (
        6 * hooked_model.layers * (1 + sum(node.features is not None for node in hypothesis.nodes.values()))
    )
    nodes = (1 + RANDOM_HYPOTHESES) * sum(
        min(len(node.components), 2 * hooked_model.layers) for node in hypothesis.nodes.values()
    )
    for length, group in groups.items():
        size = max(1, budget // (4 * (length * width * (runs + nodes) + 40 * vocabulary)))
        yield from (batcher.batch(group[first : first + size]) for first in range(0, len(group), size))


def _replaced(where: Tensor, theirs: Tensor, own: Tensor) -> Tensor:
    return torch.where(where, theirs, own)


def _interchange(
    scrubber: Scrubber,
    batcher: PromptBatcher,
    correspondence: Correspondence,
    name: str,
    features: Sequence[str],
    batch: PromptBatch,
) -> list[tuple[bool, bool]]:
    """Give a node its value on another prompt, and expect the answer that its features then imply.

    For each prompt: whether the model gives that answer, and whether it differs from the prompt's own.
    """
    hooked_model, sources = batcher.block.hooked_model, batcher.donors(batch, (), None, "as a source")
    theirs = batcher.block.record(sources.tokens, 1 + max(part.layer for part in correspondence[name]))
    hooks: list[tuple[tuple[str, int], Hook]] = []
    for site, value in theirs.items():
        if (mask := scrubber.mask(correspondence, name, batch, site)) is not None:
            hooks.append((site, partial(_replaced, mask, value)))
    with hooked_model.hooked(hooks):
        logits = scrubber.unscrubbed(batcher.block.record(batch.tokens, hooked_model.layers))
    trials = []
    for example, source, row in zip(batch.examples, sources.examples, logits, strict=True):
        changes = {feature: source.features[feature] for feature in features}
        if expected := batcher.dataset.with_features(example, changes):
            choices = [*batcher.answers(expected), *batcher.answers(example)]
            trials.append((choices[int(row[choices].argmax())] == choices[0], choices[0] != choices[2]))
    return trials
