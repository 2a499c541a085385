"""Runs patching for a job: on the fast path where that is correct, and in pieces that survive preemption."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float

from shamrun.engine.circuits.components import Component, PatchSet
from shamrun.engine.circuits.runtime import fast_patching, plain_patching
from shamrun.engine.circuits.runtime.experiment import Donor, ScoreTerm
from shamrun.engine.circuits.runtime.hooked_model import TOLERANCE, HookedModel, relative_error
from shamrun.engine.circuits.runtime.token_packs import split_into_packs
from shamrun.engine.core import Progress, UserError, atomic_path, digest
from shamrun.engine.model import gpu_free_bytes

_PROGRESS_TOTAL = 100
_CPU_MEMORY_BUDGET = 192 * 1024**2
_LOG = logging.getLogger(__name__)


class PatchRunner:
    """What an instrument works with during one job: the hooked model, progress reports and patching.

    Finished pieces are saved in the ``scratch`` folder, so a job that is run again skips them.
    """

    def __init__(self, hooked_model: HookedModel, progress: Progress, scratch: Path | None = None) -> None:
        self.hooked_model = hooked_model
        self.progress = progress
        self.uses_fast_path: bool | None = None
        """``None`` until the fast path has been checked."""
        self.memory_budget = self._available_memory()
        """The bytes that a batch's activations may take."""
        self._scratch = scratch
        self._piece_number = 0
        self._pack_tokens = 256 if hooked_model.device.type == "cuda" else 160

    def sweep(
        self,
        terms: Sequence[ScoreTerm],
        patch_sets: Sequence[PatchSet],
        donor: Donor,
        progress_range: tuple[int, int] = (0, _PROGRESS_TOTAL),
    ) -> Float[np.ndarray, "patch_sets terms"]:
        """Score every term under every patch set. The job's percentage moves through ``progress_range``."""
        # Swapping weights may have taken memory since the last sweep.
        self.memory_budget = min(self.memory_budget, self._available_memory())
        start, end = progress_range
        self.progress.report(start, _PROGRESS_TOTAL)
        pieces = []
        n_done = 0
        for pack_terms in split_into_packs(terms, donor, self._pack_tokens):
            use_fast_path = self.can_use_fast_path(terms, donor)
            pieces.append(self._load_or_run_piece(pack_terms, patch_sets, donor, use_fast_path))
            n_done += len(pack_terms)
            self.progress.report(start + (end - start) * n_done // len(terms), _PROGRESS_TOTAL)
        scores: np.ndarray = np.concatenate(pieces, axis=1)
        if not np.isfinite(scores).all():
            raise UserError(
                "The model's output is not finite on these prompts, so no effect can be measured."
            )
        return scores

    def attribution(
        self, terms: Sequence[ScoreTerm], donor: Donor
    ) -> Float[np.ndarray, "layers heads"] | None:
        """Estimate each head's mean effect by attribution patching.

        This is only a preview, so it is ``None`` without the fast path or without enough memory.
        """
        if not self.can_use_fast_path(terms, donor):
            return None
        try:
            sums = [
                fast_patching.attribution(self.hooked_model, pack_terms, donor, self.memory_budget)
                for pack_terms in split_into_packs(terms, donor, 256)
            ]
        except torch.OutOfMemoryError:
            return None
        return (torch.stack(sums).sum(dim=0) / len(terms)).cpu().numpy()

    def can_use_fast_path(self, terms: Sequence[ScoreTerm], donor: Donor) -> bool:
        """Whether the fast path is correct for this model and these prompts. The first call decides."""
        if self.uses_fast_path is None:
            self.uses_fast_path = self._fast_path_matches_plain(terms, donor)
            if not self.uses_fast_path:
                _LOG.info(
                    "The fast path is not correct for this model on these prompts. Using the plain path."
                )
        return self.uses_fast_path

    def _fast_path_matches_plain(self, terms: Sequence[ScoreTerm], donor: Donor) -> bool:
        """Compare both paths on the last term and the longest. They differ with a sliding window or ALiBi."""
        hooked_model = self.hooked_model
        longest = max(terms, key=lambda term: max(len(sequence.tokens) for sequence in term))
        test_terms = [terms[-1], longest]
        components = hooked_model.components()
        scattered = components[len(components) // 3 :: 3]
        middle_stream = Component("stream", hooked_model.n_layers // 2)
        patch_sets = [frozenset([*scattered, middle_stream]), frozenset(components[-2:-1])]
        expected = plain_patching.sweep(hooked_model, test_terms, patch_sets, donor, lambda: None)
        recipient_weights = hooked_model.weights
        try:
            actual = fast_patching.sweep(
                hooked_model, test_terms, patch_sets, donor, lambda: None, self.memory_budget
            )
            return relative_error(actual, expected) <= TOLERANCE
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # an architecture that cannot take a tree of tokens may raise anything
            _LOG.info(f"The fast path failed: {error!r}")
            hooked_model.swap_weights(recipient_weights)
            return False

    def _load_or_run_piece(
        self, terms: Sequence[ScoreTerm], patch_sets: Sequence[PatchSet], donor: Donor, use_fast_path: bool
    ) -> np.ndarray:
        """The scores for one pack of terms, from the scratch folder if an earlier try finished it."""
        self._piece_number += 1
        name = digest([self._piece_number, repr(terms), [sorted(patch_set) for patch_set in patch_sets]])[:24]
        file = self._scratch / f"{name}.npy" if self._scratch else None
        if file and file.exists():
            stored: np.ndarray = np.load(file)
            return stored
        stop_if_preempted = self.progress.stop_if_preempted
        if use_fast_path:
            computed = fast_patching.sweep(
                self.hooked_model, terms, patch_sets, donor, stop_if_preempted, self.memory_budget
            )
        else:
            computed = plain_patching.sweep(self.hooked_model, terms, patch_sets, donor, stop_if_preempted)
        scores = computed.cpu().numpy()
        if file:
            buffer = io.BytesIO()
            np.save(buffer, scores)
            with atomic_path(file) as temporary:
                temporary.write_bytes(buffer.getvalue())
        return scores

    def _available_memory(self) -> int:
        return int(0.4 * gpu_free_bytes()) if self.hooked_model.device.type == "cuda" else _CPU_MEMORY_BUDGET
