"""The result of token swaps, over runs: which tokens the gain lives in, a table and JSON."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from shamrun.engine.circuits.conditions.comparison import MOST_OF_THE_GAIN, ConditionComparison
from shamrun.engine.circuits.conditions.request import ALL, NONE
from shamrun.engine.circuits.descriptions import INTERVENTION, InstrumentSummary, MethodDescription
from shamrun.engine.circuits.estimate_type import format_percent_estimate
from shamrun.engine.circuits.swapping.request import Swap, SwapResult, TokenChoice, Writer
from shamrun.engine.core import MAIN, pluralize

SWAP_DESCRIPTION = MethodDescription(
    "Token swap",
    INTERVENTION,
    "which tokens of an answer does the gain need?",
    "why they help, or which weights choose them",
)
SwapComparison = ConditionComparison[SwapResult]
_BAR_WIDTH = 10


def swaps_of(comparison: SwapComparison, writer: Writer, choice: TokenChoice) -> list[Swap]:
    """The swaps of one kind, from the fewest tokens to the most."""
    return [swap for swap in comparison.fullest.swaps if (swap.writer, swap.choice) == (writer, choice)]


def swap_findings(comparison: SwapComparison) -> Iterator[str]:
    """Sentences that say in which tokens the gain lives. There are none without a clear gain."""
    if not comparison.gain.excludes_zero:
        return
    if not comparison.fullest.swaps:
        yield "An answer has only one token, so there is nothing to swap between the two ends."
        return
    yield from _findings_on(comparison, "first")
    yield from _findings_on(comparison, "most different")
    if tokens := _main_results(comparison)[0].differing_tokens[:3]:
        described = [
            f"{token.text!r} near token {token.position}"
            + (f" in place of {token.base_text!r}" if token.base_text != token.text else "")
            + f" ({token.share:.0%})"
            for token in tokens
        ]
        places = "; ".join(described)
        yield f"In {comparison.runs[0]}, most of the distance between the models is at {places}."


def summarize_swaps(comparison: SwapComparison) -> InstrumentSummary:
    """A row for each swap, with its score."""
    findings = list(swap_findings(comparison))

    def row(label: str, name: str, tokens: str) -> list[str]:
        score = comparison.value(MAIN, name)
        cells = [label, tokens, format_percent_estimate(score), "█" * round(_BAR_WIDTH * score.value)]
        if placebo := comparison.placebo:
            cells.append(f"{comparison.value(placebo, name).value:.0%}")
        return cells

    rows = [row("base writes all", NONE, ""), row("trained writes all", ALL, "")]
    for swap in comparison.fullest.swaps:
        rows.append(row(str(swap), str(swap), f"{_swapped_tokens(comparison, swap):.1f}"))
    settings: dict[Any, dict[str, dict[str, Any]]] = {}
    for run, result in comparison.results.items():
        by_swap = zip(result.swaps, result.swapped_tokens, strict=True)
        settings[run] = {str(swap): {**swap.model_dump(), "swapped_tokens": count} for swap, count in by_swap}
        settings[run][ALL] = result.model_dump(include={"answer_tokens", "differing_tokens"})
    length = _answer_length(comparison)
    gain = f"{comparison.gain_sentence()} A trained answer has {length:.1f} tokens on average."
    columns = ["who writes", "tokens", "score", ""]
    return InstrumentSummary(
        title=f"Token swaps at step {comparison.step}, on {comparison.outcome}",
        sentences=[gain, *findings, comparison.describe_seeds(), *comparison.checks()],
        columns=[*columns, "placebo"] if comparison.placebo else columns,
        rows=rows,
        description=SWAP_DESCRIPTION,
        document=comparison.document(SWAP_DESCRIPTION, findings, settings),
    )


def _main_results(comparison: SwapComparison) -> list[SwapResult]:
    return [comparison.results[run] for run in comparison.runs if run.arm == MAIN]


def _answer_length(comparison: SwapComparison) -> float:
    return fmean(result.answer_tokens for result in _main_results(comparison))


def _swapped_tokens(comparison: SwapComparison, swap: Swap) -> float:
    """How many tokens of an answer the swap's writer really wrote in main's runs, on average."""
    results = [result for result in _main_results(comparison) if swap in result.swaps]
    return fmean([result.swapped_tokens[result.swaps.index(swap)] for result in results] or [0.0])


def _findings_on(comparison: SwapComparison, choice: TokenChoice) -> Iterator[str]:
    """The fewest tokens with which the trained model gives the gain, and the base model takes it away."""

    def describe(swap: Swap) -> str:
        if choice == "first":
            if swap.writer == "trained" and _swapped_tokens(comparison, swap) >= _answer_length(comparison):
                return "the whole answer"
            return "the first token" if swap.k == 1 else f"the first {pluralize(swap.k, 'token')}"
        return f"the {_swapped_tokens(comparison, swap):.1f} tokens of an answer where the models differ most"

    giving = swaps_of(comparison, "trained", choice)
    if enough := next((swap for swap in giving if comparison.holds_gain(str(swap), len(giving))), None):
        yield (
            f"It is enough that the trained model writes {describe(enough)}: "
            f"{comparison.describe_condition(str(enough))}."
        )
    else:
        yield (
            f"It is not shown to be enough that the trained model writes {describe(giving[-1])}: "
            f"{comparison.describe_condition(str(giving[-1]))}."
        )
    taking = swaps_of(comparison, "base", choice)
    for swap in taking:
        is_clear = comparison.change(MAIN, str(swap), ALL, len(taking)).excludes_zero
        if is_clear and comparison.share(str(swap)) <= 1 - MOST_OF_THE_GAIN:
            yield (
                f"The {comparison.noun} is gone if the base model writes {describe(swap)}: "
                f"{comparison.describe_condition(str(swap))}."
            )
            break
