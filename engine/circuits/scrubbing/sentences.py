"""The sentences that give the details of a scrub's result."""

from collections.abc import Iterator

from shamrun.engine.circuits.estimate_type import format_percent_estimate
from shamrun.engine.circuits.scrubbing.figures import ScrubFigures
from shamrun.engine.circuits.scrubbing.summary import MEASURE_NAMES, ScrubSummary
from shamrun.engine.core import join_names, pluralize


def scrub_sentences(summary: ScrubSummary) -> Iterator[str]:
    """Sentences about a scrub: what it explains, its baselines, and its results per node and prompt."""
    figures = summary.figures
    if figures:
        yield from _share_sentences(summary, figures)
    if summary.left_out:
        shares = [
            f"{name or 'the random prompt'} ({share:.0%})" for name, share in summary.without_donor.items()
        ]
        prompts = pluralize(summary.left_out, "prompt")
        yield f"Left out: {prompts} with no donor for {join_names(shares, 9, 'or')}."
    for test in summary.node_tests:
        is_needed_for_feature = test.status == "needed" and not test.loss.excludes_zero
        status = "needed, since one of its features is" if is_needed_for_feature else test.status
        yield f"Without {test}, it loses {format_percent_estimate(test.loss)}: {status}."
    for name, counts in summary.interchanges.items():
        sentence = f"Interchange accuracy of {name}: {counts.right} of {counts.trials}"
        if counts.changing:
            sentence += (
                f", and {counts.right_changing} of the {counts.changing} that should change the answer"
            )
        yield f"{sentence}."
    if figures and figures.kl.value > 1e-4:
        for worst in figures.worst:
            yield (
                f"Among the worst, at KL {worst.kl:.2f}: {worst.prompt[-200:]!r} gives {worst.model_says!r}, "
                f"and {worst.scrubbed_says!r} once scrubbed."
            )


def _share_sentences(summary: ScrubSummary, figures: ScrubFigures) -> Iterator[str]:
    measures = sorted(figures.measures.items(), key=lambda entry: entry[0] != summary.measure)
    shares = [
        f"{format_percent_estimate(each.explained)} of {MEASURE_NAMES[name]}"
        for name, each in measures
        if each.explained
    ]
    if shares:
        beyond = ", beyond what is kept" if summary.kept else ""
        yield (
            f"On {pluralize(summary.prompts, 'prompt')} it explains {join_names(shares)}{beyond}. "
            f"The result is decided on {MEASURE_NAMES[summary.measure]}."
        )
    if summary.kept:
        alone = [
            f"{each.kept_alone:.0%} of {MEASURE_NAMES[name]}"
            for name, each in measures
            if each.kept_alone is not None
        ]
        yield f"Kept: {join_names(summary.kept, 9)}. With no other node, that gives {join_names(alone)}."
    else:
        yield "Nothing is kept."
    yield (
        f"The KL is {figures.kl.value:.3f} [{max(figures.kl.low, 0):.3f}, {figures.kl.high:.3f}], against "
        f"{figures.kl_empty:.3f} for a random prompt."
    )
    if figures.kl_floor is not None:
        yield (
            "The floor (the whole model on another prompt with the same features) is "
            f"KL {figures.kl_floor:.3f}."
        )
    if baseline := figures.measures[summary.measure].random_baseline:
        yield (
            f"{baseline.count} random hypotheses of the same size explain {baseline.mean:.0%} on average, "
            f"and {baseline.best:.0%} at best."
        )
