"""Runs sweeps for a job: on the fast path where that is right, in pieces that survive an interruption."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float

from shamrun.engine.circuits.components import Component, PatchSet
from shamrun.engine.circuits.runtime import fast_patching, plain_patching
from shamrun.engine.circuits.runtime.experiment import Donor, Term
from shamrun.engine.circuits.runtime.hooked_model import TOLERANCE, HookedModel, distance
from shamrun.engine.circuits.runtime.token_packs import batches
from shamrun.engine.core import Progress, UserError, atomic_path, digest
from shamrun.engine.model import free_bytes

WHOLE = 100
_CPU_BUDGET = 192 * 1024**2
_LOG = logging.getLogger(__name__)


class PatchRunner:
    def __init__(self, hooked_model: HookedModel, progress: Progress, scratch: Path | None = None) -> None:
        self.hooked_model, self.progress, self._scratch = hooked_model, progress, scratch
        self.is_fast: bool | None = None
        self._pieces = 0
        self._pack_tokens = 256 if hooked_model.device.type == "cuda" else 160
        self.budget = self._free_budget()

    def _free_budget(self) -> int:
        """The bytes that a batch's activations may take."""
        return int(0.4 * free_bytes()) if self.hooked_model.device.type == "cuda" else _CPU_BUDGET

    def sweep(
        self,
        terms: Sequence[Term],
        edits: Sequence[PatchSet],
        donor: Donor,
        stage: tuple[int, int] = (0, WHOLE),
    ) -> Float[np.ndarray, "edits terms"]:
        """``stage`` is the stretch of the job's progress that this makes up."""
        pieces, done = [], 0
        self.budget = min(self.budget, self._free_budget())  # a swap may have taken memory since
        self.progress.report(stage[0], WHOLE)
        for batch in batches(terms, donor, self._pack_tokens):
            pieces.append(self._piece(batch, edits, donor, self.can_be_fast(terms, donor)))
            done += len(batch)
            self.progress.report(stage[0] + (stage[1] - stage[0]) * done // len(terms), WHOLE)
        scores: np.ndarray = np.concatenate(pieces, axis=1)
        if not np.isfinite(scores).all():
            raise UserError(
                "The model's output is not finite on these prompts, so no effect can be measured."
            )
        return scores

    def attribution(self, terms: Sequence[Term], donor: Donor) -> Float[np.ndarray, "layers heads"] | None:
        """The mean over terms. Only a preview, so it is left out wherever it cannot be had cheaply."""
        if not self.can_be_fast(terms, donor):
            return None
        try:
            parts = [
                fast_patching.attribution(self.hooked_model, b, donor, self.budget)
                for b in batches(terms, donor, 256)
            ]
        except torch.OutOfMemoryError:
            return None
        return (torch.stack(parts).sum(dim=0) / len(terms)).cpu().numpy()

    def _piece(
        self, terms: Sequence[Term], edits: Sequence[PatchSet], donor: Donor, is_fast: bool
    ) -> np.ndarray:
        self._pieces += 1
        name = digest([self._pieces, repr(terms), [sorted(edit) for edit in edits]])[:24]
        if (file := self._scratch and self._scratch / f"{name}.npy") and file.exists():
            kept: np.ndarray = np.load(file)
            return kept
        pause = self.progress.stop_if_preempted
        if is_fast:
            found = fast_patching.sweep(self.hooked_model, terms, edits, donor, pause, self.budget)
        else:
            found = plain_patching.sweep(self.hooked_model, terms, edits, donor, pause)
        scores = found.cpu().numpy()
        if file:
            np.save(data := io.BytesIO(), scores)
            with atomic_path(file) as draft:
                draft.write_bytes(data.getvalue())
        return scores

    def can_be_fast(self, terms: Sequence[Term], donor: Donor) -> bool:
        """Both paths run on the longest term and another. A sliding window or ALiBi tells them apart."""
        if self.is_fast is None:
            hooked_model = self.hooked_model
            probe = [terms[-1], max(terms, key=lambda term: max(len(span.tokens) for span in term))]
            parts = hooked_model.components()
            middle = Component("stream", hooked_model.layers // 2)
            edits = [frozenset([*parts[len(parts) // 3 :: 3], middle]), frozenset(parts[-2:-1])]
            expected = plain_patching.sweep(hooked_model, probe, edits, donor, lambda: None)
            recipient = hooked_model.weights
            try:
                found = fast_patching.sweep(hooked_model, probe, edits, donor, lambda: None, self.budget)
                self.is_fast = distance(found, expected) <= TOLERANCE
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # whatever an architecture makes of a tree of tokens
                _LOG.info(f"The fast path failed: {error!r}")
                hooked_model.swap(recipient)
                self.is_fast = False
            if not self.is_fast:
                _LOG.info(
                    "The fast path does not hold for this model on these prompts, so the plain one runs."
                )
        return self.is_fast
