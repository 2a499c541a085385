"""Sets up a patching experiment on pairs of prompts: which run is patched, and with what.

The donor is the source of the patched activations: a run on another prompt, or a table of means or zeros.
"""

import random
from collections.abc import Sequence

import torch

from shamrun.engine.circuits.runtime.encoding import EncodedPair, Tokens
from shamrun.engine.circuits.runtime.experiment import Donor, ScoredSequence, ScoreTerm
from shamrun.engine.circuits.runtime.hooked_model import Activations, HookedModel
from shamrun.engine.circuits.runtime.plain_patching import pad_right
from shamrun.engine.circuits.runtime.stream_columns import Columns
from shamrun.engine.core import pluralize
from shamrun.engine.protocol import PatchMethod


def pair_experiment(
    hooked_model: HookedModel, pairs: Sequence[EncodedPair], columns: Sequence[Columns], method: PatchMethod
) -> tuple[list[ScoreTerm], Donor, list[str]]:
    """The terms to score, their donor, and notes for the user."""
    donor = Donor()
    notes = []
    if method == "denoise":
        donor_inputs = [pair.clean for pair in pairs]
    elif method == "noise":
        donor_inputs = [pair.corrupted for pair in pairs]
    elif method == "resample":
        donor_inputs = _resample_prompts(pairs)
        n_unmatched = sum(prompt == pair.corrupted for pair, prompt in zip(pairs, donor_inputs, strict=True))
        if n_unmatched:
            notes.append(
                f"{pluralize(n_unmatched, 'pair')} had no other pair of equal length, so the pair's own "
                "corrupted prompt was used."
            )
    else:
        all_prompts = [prompt for pair in pairs for prompt in (pair.clean, pair.corrupted)]
        table = _mean_activations(hooked_model, all_prompts)
        if method == "zero":
            table = {site: torch.zeros_like(rows) for site, rows in table.items()}
        donor = Donor(table=table)
        donor_inputs = [_table_rows(pair.clean) for pair in pairs]

    terms = []
    for pair, donor_input, pair_columns in zip(pairs, donor_inputs, columns, strict=True):
        prompt = pair.corrupted if method == "denoise" else pair.clean
        terms.append(
            logit_difference_term(pair, prompt, donor_input, pair_columns, is_table=donor.table is not None)
        )
    return terms, donor, notes


def logit_difference_term(
    pair: EncodedPair, prompt: Tokens, donor_input: Tokens, columns: Columns = (), is_table: bool = False
) -> ScoreTerm:
    """The answer's log-probability minus the distractor's. For single tokens, that is the logit difference.

    ``donor_input`` is the donor's prompt or, with ``is_table``, each token's row in the donor's table.
    """
    term = []
    for continuation, weight in ((pair.answer, 1.0), (pair.distractor, -1.0)):
        # A table has no rows for the continuation, so the prompt's last row is repeated.
        donor_continuation = donor_input[-1:] * len(continuation) if is_table else continuation
        term.append(
            ScoredSequence(
                tokens=prompt + continuation,
                start=len(prompt),
                donor=donor_input + donor_continuation,
                weight=weight,
                columns=columns,
            )
        )
    return term


def _resample_prompts(pairs: Sequence[EncodedPair]) -> list[Tokens]:
    """For each pair, draw a prompt of the same length from another pair, or else use its corrupted one."""
    rng = random.Random(0)
    by_length: dict[int, list[Tokens]] = {}
    for pair in pairs:
        by_length.setdefault(len(pair.clean), []).extend((pair.clean, pair.corrupted))
    drawn = []
    for pair in pairs:
        others = [
            prompt for prompt in by_length[len(pair.clean)] if prompt not in (pair.clean, pair.corrupted)
        ]
        drawn.append(rng.choice(others or [pair.corrupted]))
    return drawn


def _table_rows(prompt: Tokens) -> tuple[int, ...]:
    """Each token's row in the table of means: its distance from the prompt's end, counted from 1.

    The first token's activations are outliers, so it has row 0 to itself.
    """
    return (0, *range(len(prompt) - 1, 0, -1))


@torch.no_grad()
def _mean_activations(hooked_model: HookedModel, prompts: Sequence[Tokens]) -> Activations:
    """The table of mean activations over these prompts, for every site."""
    sums: Activations = {}
    counts = torch.zeros(max(map(len, prompts)), device=hooked_model.device)
    for prompt in prompts:
        rows = torch.tensor(_table_rows(prompt), device=hooked_model.device)
        with hooked_model.cache_activations() as cache:
            hooked_model.run_without_unembedding(pad_right(hooked_model, [prompt]))
        counts[rows] += 1
        for site, value in cache.items():
            if site not in sums:
                sums[site] = value.new_zeros(len(counts), *value.shape[2:])
            sums[site][rows] += value[0]
    means: Activations = {}
    for site, total in sums.items():
        broadcast_shape = (-1,) + (1,) * (total.ndim - 1)
        means[site] = total / counts.view(broadcast_shape)
    return means
