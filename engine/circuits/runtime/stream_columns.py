"""Aligns prompts of different lengths into the columns of the residual stream's heatmap."""

from collections.abc import Sequence

from shamrun.engine.circuits.runtime.encoding import EncodedPair, decode_tokens
from shamrun.engine.circuits.runtime.hooked_model import HookedModel

Columns = tuple[int, ...]
"""The column of each token of a prompt, or -1 for a token that is in none."""
_MAX_ALIGNED_COLUMNS = 24


def assign_columns(pairs: Sequence[EncodedPair], whole_prompt: bool) -> list[Columns]:
    """Give each token of each pair a column.

    Without ``whole_prompt``, columns start at the first token that differs, since a patch before it changes
    nothing. Prompts are aligned from that start and from their end. One column takes all tokens in between.
    """
    starts = [0 if whole_prompt else pair.first_difference for pair in pairs]
    lengths = [len(pair.clean) - start for pair, start in zip(pairs, starts, strict=True)]
    n_aligned = min(*lengths, _MAX_ALIGNED_COLUMNS)
    n_front = n_aligned // 2
    n_middle = 1 if max(lengths) > n_aligned else 0
    front = tuple(range(n_front))
    back = tuple(range(n_front + n_middle, n_aligned + n_middle))
    columns = []
    for start, length in zip(starts, lengths, strict=True):
        skipped = (-1,) * start
        middle = (n_front,) * (length - n_aligned)
        columns.append(skipped + front + middle + back)
    return columns


def column_labels(
    hooked_model: HookedModel, pairs: Sequence[EncodedPair], columns: Sequence[Columns]
) -> list[str]:
    """Label each column with the first pair's token.

    A ``*`` is added if other pairs have another token there. A column of several tokens is labelled ``…``.
    """
    labels = []
    for column in range(columns[0][-1] + 1):
        tokens_by_pair = [
            tuple(
                token for token, assigned in zip(pair.clean, pair_columns, strict=True) if assigned == column
            )
            for pair, pair_columns in zip(pairs, columns, strict=True)
        ]
        if any(len(tokens) != 1 for tokens in tokens_by_pair):
            labels.append("…")
        else:
            text = decode_tokens(hooked_model, tokens_by_pair[0])[0]
            labels.append(f"{text}*" if len(set(tokens_by_pair)) > 1 else text)
    return labels
