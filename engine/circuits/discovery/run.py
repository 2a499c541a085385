"""Finds a circuit by pruning edges, as ACDC does (Conmy et al., 2023).

From the logits back, an edge is cut if giving it the corrupted prompt's value moves the logit difference
by less than a threshold. Attribution shortlists the edges that are worth an exact test, and the rest of
a receiver's edges are cut untested.
"""

import time

import torch

from shamrun.engine.circuits.components import LOGITS
from shamrun.engine.circuits.discovery.request import DiscoveryRequest
from shamrun.engine.circuits.discovery.result import DiscoveryResult, Edge
from shamrun.engine.circuits.estimates import is_distinct
from shamrun.engine.circuits.runtime.edge_patching import Graph
from shamrun.engine.circuits.runtime.encoding import columns_of, encode_pairs
from shamrun.engine.circuits.runtime.pair_experiments import pair_experiment
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.core import UserError

_STEPS = 4
_SHORTLIST = 0.2
"""An edge is tested if its attribution is at least this share of the threshold."""


def run(request: DiscoveryRequest, runner: PatchRunner) -> DiscoveryResult:
    began, progress = time.monotonic(), runner.progress
    pairs = encode_pairs(runner.hooked_model, request.prompts)
    terms, donor, _ = pair_experiment(runner.hooked_model, pairs, columns_of(pairs, False), "noise")
    graph = Graph(runner, terms, donor)
    clean, corrupted = graph.unpatched, graph.scores(torch.zeros_like(graph.whole))
    if not is_distinct((clean - corrupted).cpu().numpy()):
        raise UserError(
            "The gap between the clean and the corrupted prompts cannot be told from zero, so no "
            "circuit carries it."
        )
    gap = float((clean - corrupted).mean())
    estimates = graph.attribution(_STEPS) / gap
    mask, level = graph.whole.clone(), 1.0
    effects: dict[tuple[int, int], float | None] = {}

    def faithfulness(start: int) -> float:
        progress.stop_if_preempted()
        return float((graph.scores(mask, start) - corrupted).mean()) / gap

    tested = 0
    for row in reversed(range(len(graph.receivers))):
        receiver = graph.receivers[row]
        progress.report(100 - 100 * row // len(graph.receivers), 100)
        if receiver != LOGITS and not mask[:, graph.senders.index(receiver.part)].any():
            mask[row] = 0
            continue
        mask[row] *= estimates[row].abs() >= _SHORTLIST * request.threshold
        start = graph.layer_of(receiver)
        level = (
            faithfulness(start) if mask[row].any() and time.monotonic() - began < request.seconds else level
        )
        for sender in sorted(
            mask[row].nonzero()[:, 0].tolist(), key=lambda sender: abs(estimates[row, sender])
        ):
            mask[row, sender] = 0
            if time.monotonic() - began >= request.seconds:  # out of time, so the estimate has to do
                if abs(estimates[row, sender]) >= request.threshold:
                    mask[row, sender], effects[row, sender] = 1, None
                continue
            without, tested = faithfulness(start), tested + 1
            if abs(level - without) >= request.threshold:
                mask[row, sender], effects[row, sender] = 1, level - without
            else:
                level = without
    return DiscoveryResult(
        edges=[
            Edge(
                sender=str(graph.senders[s]),
                receiver=str(graph.receivers[r]),
                effect=effect,
                estimate=float(estimates[r, s]),
            )
            for (r, s), effect in effects.items()
        ],
        possible=int(graph.whole.sum()),
        tested=tested,
        faithfulness=faithfulness(0),
        prompts=len(pairs),
        seconds=time.monotonic() - began,
    )
