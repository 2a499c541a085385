"""Finds a circuit by pruning edges, as ACDC does (Conmy et al., 2023).

Working back from the logits, an edge is cut if giving it the corrupted prompt's value moves the logit
difference by less than a threshold. Attribution first picks the edges that are worth an exact test, and a
receiver's other edges are cut untested.
"""

import time

import torch

from shamrun.engine.circuits.components import LOGITS
from shamrun.engine.circuits.discovery.request import DiscoveryRequest
from shamrun.engine.circuits.discovery.result import DiscoveredEdge, DiscoveryResult
from shamrun.engine.circuits.estimates import differs_from_zero
from shamrun.engine.circuits.runtime.edge_patching import EdgeGraph
from shamrun.engine.circuits.runtime.item_pairs import encode_pairs
from shamrun.engine.circuits.runtime.pair_experiments import pair_experiment
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.runtime.stream_columns import assign_columns
from shamrun.engine.core import Progress, UserError

_INTEGRATION_STEPS = 4
_MIN_ATTRIBUTION = 0.2
"""An edge gets an exact test only if its attribution is at least this share of the threshold."""


def run(request: DiscoveryRequest, runner: PatchRunner) -> DiscoveryResult:
    """Prune the model's edges, and return those that remain."""
    started = time.monotonic()
    pairs = encode_pairs(runner.hooked_model, request.prompts)
    columns = assign_columns(pairs, whole_prompt=False)
    terms, donor, _ = pair_experiment(runner.hooked_model, pairs, columns, "noise")
    graph = EdgeGraph(runner, terms, donor)
    pruner = _EdgePruner(graph, request.threshold, started + request.seconds, runner.progress)
    for row in reversed(range(len(graph.receivers))):
        runner.progress.report(100 - 100 * row // len(graph.receivers), 100)
        pruner.prune_edges_into(row)
    return DiscoveryResult(
        edges=pruner.edges,
        possible=int(graph.full_mask.sum()),
        tested=pruner.n_tested,
        faithfulness=pruner.measure_faithfulness(start_layer=0),
        prompts=len(pairs),
        seconds=time.monotonic() - started,
    )


class _EdgePruner:
    """Cuts the edges of a graph one receiver at a time, and collects the edges that stay."""

    def __init__(self, graph: EdgeGraph, threshold: float, deadline: float, progress: Progress) -> None:
        self._graph = graph
        self._threshold = threshold
        self._deadline = deadline
        self._progress = progress
        self._corrupted_scores = graph.scores(torch.zeros_like(graph.full_mask))
        gaps = graph.unpatched_scores - self._corrupted_scores
        if not differs_from_zero(gaps.cpu().numpy()):
            raise UserError(
                "The gap between the clean and the corrupted prompts is not clearly different from zero, "
                "so there is no circuit to find."
            )
        self._gap = float(gaps.mean())
        self._attributions = graph.attribution(_INTEGRATION_STEPS) / self._gap
        self._mask = graph.full_mask.clone()
        self._faithfulness = 1.0
        """The share of the gap that the current mask preserves."""
        self.edges: list[DiscoveredEdge] = []
        self.n_tested = 0

    def measure_faithfulness(self, start_layer: int) -> float:
        """The share of the gap that remains. No edge into a layer before ``start_layer`` may be cut."""
        self._progress.stop_if_preempted()
        scores = self._graph.scores(self._mask, start_layer)
        return float((scores - self._corrupted_scores).mean()) / self._gap

    def prune_edges_into(self, row: int) -> None:
        """Decide on every edge into the receiver in this row of the mask, weakest first."""
        graph, mask = self._graph, self._mask
        receiver = graph.receivers[row]
        if receiver != LOGITS and not mask[:, graph.senders.index(receiver.component)].any():
            mask[row] = 0  # nothing reads this component any more
            return
        attributions = self._attributions[row]
        mask[row] *= attributions.abs() >= _MIN_ATTRIBUTION * self._threshold
        start_layer = graph.layer_of(receiver)
        if mask[row].any() and self._has_time():
            self._faithfulness = self.measure_faithfulness(start_layer)

        candidates = mask[row].nonzero()[:, 0].tolist()
        for sender in sorted(candidates, key=lambda sender: abs(attributions[sender])):
            mask[row, sender] = 0
            if not self._has_time():
                if abs(attributions[sender]) >= self._threshold:
                    self._keep_edge(row, sender, effect=None)
                continue
            without_edge = self.measure_faithfulness(start_layer)
            self.n_tested += 1
            effect = self._faithfulness - without_edge
            if abs(effect) >= self._threshold:
                self._keep_edge(row, sender, effect)
            else:
                self._faithfulness = without_edge

    def _keep_edge(self, row: int, sender: int, effect: float | None) -> None:
        self._mask[row, sender] = 1
        self.edges.append(
            DiscoveredEdge(
                sender=str(self._graph.senders[sender]),
                receiver=str(self._graph.receivers[row]),
                effect=effect,
                estimate=float(self._attributions[row, sender]),
            )
        )

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline
