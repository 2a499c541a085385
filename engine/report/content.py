"""What a report says of the verdict, whether it is on a study or on a scores file."""

from collections.abc import Iterator
from functools import partial

from shamrun.engine.core import MAIN, NOTHING, join_names
from shamrun.engine.report import insides, provenance
from shamrun.engine.report.blocks import Block, Bullets, Figure, Report, Table
from shamrun.engine.report.figures import draw_gates, draw_plot
from shamrun.engine.study import Judgement, ScoresFile, Source
from shamrun.engine.verdict import TERMS, Verdict, percent
from shamrun.engine.views import (
    Plot,
    Sentence,
    VerdictSummary,
    read_scores_file_results,
    read_study_results,
    summarize_verdict,
)

_METHOD = (
    "A gain is promoted to a causal claim only if four gates all pass, with at least three "
    "seeds. It is rejected "
    "only if the reward is shown to add little. Each item's change from step 0 is taken, and "
    "main's mean change "
    "is compared with zero and with each placebo's. Intervals are {level}, with Satterthwaite's degrees of "
    "freedom, and count the variance over items and that between training seeds. Those of "
    "the E-value are 90%."
)
_GATES = (
    "Each gate's intervals. A gate passes when all of them lie to the right of the black line. In (a), one "
    "that lies wholly to the left of a dotted line rejects the claim. Gate (b) shows how far each control "
    "stays below the most that it may rise, which is a share of the target's gain."
)
_E_VALUE = (
    "An E-value (VanderWeele and Ding, 2017) is the least risk ratio that an unmeasured confounder would "
    "need, with both the training and the score, to explain the gain away. At 1, no confounder is needed. "
    "A larger one means that only a stronger confounder would do. It is not a probability that the claim "
    "is true."
)
_SIGNALS = ("Training: true reward", "Training: KL to the base model")


def compose(source: Source) -> Report:
    judgement = Judgement.of(source)
    verdict, verdict_summary = judgement.verdict, summarize_verdict(judgement)
    if isinstance(source, ScoresFile):
        file = read_scores_file_results(source)
        plots, arms, is_open, study = file.plots, [*file.layout.rewards], False, None
    else:
        plots, arms, is_open = (
            read_study_results(source.path).plots,
            [*source.protocol.rewards],
            verdict_summary.is_unfinished,
        )
        study = source
    sections: dict[str, list[Block]] = {
        "Summary": []
        if is_open
        else [Table(("What", "Result"), [line[:2] for line in verdict_summary.summary])],
        "The four gates": [*_gates(verdict_summary, is_open, verdict.level)],
        "Trajectories": [*_trajectories(plots, arms)],
        "E-values": [] if is_open else [*_e_values(verdict_summary)],
        "Each run, and the time series": [*_shown(verdict)],
        "Circuit findings": [*insides.circuits(study)] if study else [],
        "Examples": [*insides.examples(study)] if study else [],
        "What the study does not show": [Bullets([*_limits(judgement, is_open)])],
        "Protocol and amendments": [*provenance.protocol(source, verdict_summary)],
        "Provenance": [*provenance.origin(source, verdict_summary)],
        "Reproducing it": [*provenance.commands(source)],
    }
    return Report(
        f"{source.path.resolve().name}: did the reward cause the gain?",
        "unfinished" if is_open else verdict_summary.word,
        "No verdict yet" if is_open else f"Verdict: {verdict_summary.headline}",
        f"The study is unfinished, and nothing here is a finding. {verdict.reason}"
        if is_open
        else _claim(judgement),
        {title: blocks for title, blocks in sections.items() if blocks},
    )


def _claim(judgement: Judgement) -> str:
    verdict, facts = judgement.verdict, judgement.study
    parts = [verdict.reason, *([f"The estimand is: {facts.estimand.rstrip('.')}."] if facts else [])]
    if facts is None:
        parts.append("The scores came from outside shamrun, so their invariants are unverified.")
    elif not facts.pre_registered:
        parts.append("The protocol was set or amended after results existed, so this is not pre-registered.")
    return " ".join(parts)


def _gates(verdict_summary: VerdictSummary, is_open: bool, level: float) -> Iterator[Block]:
    yield Sentence(_METHOD.format(level=percent(level)))
    results = [
        "open" if is_open else "provisional: " * verdict_summary.is_provisional + g.result
        for g in verdict_summary.gates
    ]
    yield Table(
        ("Gate", "Result", "Finding"),
        [
            (g.title, result, " ".join(g.sentences) * (not is_open))
            for g, result in zip(verdict_summary.gates, results, strict=True)
        ],
    )
    yield from (
        Sentence(f"In the way of promotion: {blocker.text}", True) for blocker in verdict_summary.blockers
    )
    if drawn := [number for number, gate in enumerate(verdict_summary.gates) if gate.bars]:
        gates = [verdict_summary.gates[number] for number in drawn]
        yield Figure("gates", _GATES, partial(draw_gates, gates, [results[number] for number in drawn]))
    if verdict_summary.gain[1:]:
        yield Sentence(" ".join(sentence.text for sentence in verdict_summary.gain[1:]))
    if verdict_summary.arms:
        yield Sentence(
            "This is how far each arm moved the model. A placebo that barely moved it has tested little."
        )
        yield Table(
            [name[0].upper() + name[1:] for name in verdict_summary.arms[0]], verdict_summary.arms[1:]
        )


def _trajectories(plots: list[Plot], arms: list[str]) -> Iterator[Block]:
    shown = [plot for plot in plots if plot.curves and (plot.view != "training" or plot.title in _SIGNALS)]
    for plot in shown:
        alike = [other for other in shown if other.view == plot.view]
        name = plot.view.replace(" ", "-") + f"-{alike.index(plot) + 1}" * (len(alike) > 1)
        seeds = " Thin lines are single seeds." * any(curve.seed is not None for curve in plot.curves)
        yield Figure(name, f"{plot.title}. {plot.caption}{seeds}", partial(draw_plot, plot, arms))


def _e_values(verdict_summary: VerdictSummary) -> Iterator[Block]:
    if verdict_summary.naive:
        yield Sentence(_E_VALUE)
        yield Bullets([sentence.text for sentence in verdict_summary.naive])


def _shown(verdict: Verdict) -> Iterator[Block]:
    if (shown := verdict.shown) is None:
        return
    yield Sentence(
        "These decide nothing. A run's interval is a paired bootstrap over items, blind to the other seeds."
    )
    yield Table(
        ("Run", "Before", "After", "Change, in points"),
        [
            (f"{run.arm}/{run.seed}", f"{run.before:.1%}", f"{run.after:.1%}", run.change)
            for run in shown.runs
        ],
    )
    fits = shown.time_series
    if fits[MAIN].coefficients:
        yield Sentence(
            f"The interrupted time series, in points, with its onset at step {fits[MAIN].onset}. "
            "Trends are per step."
        )
        yield Table(
            ("Series", *(term.replace("_", " ").capitalize() for term in TERMS)),
            [
                (
                    name + " (OLS errors)" * (fit.errors == "OLS"),
                    *(str(fit.coefficients[term]) for term in TERMS),
                )
                for name, fit in fits.items()
            ],
        )
    yield from map(Sentence, dict.fromkeys(fit.note for fit in fits.values() if fit.note))


def _limits(judgement: Judgement, is_open: bool) -> Iterator[str]:
    verdict = judgement.verdict
    if verdict.verdict == "rejected":
        yield (
            "A rejection does not show that this reward can never help: only that this study does not "
            "support the claim."
        )
    elif verdict.verdict == "inconclusive" and not is_open:
        yield "An inconclusive verdict is no evidence that the reward has no effect."
    yield (
        "It speaks for these items, this model and these settings. Other tasks, sizes and lengths of "
        "training were not tried."
    )
    yield (
        "It does not say what the model learned, or that it reasons. A shortcut that the reward favours "
        "would pass too."
    )
    if placebos := [name for name in verdict.comparisons if name != NOTHING]:
        yield f"It rules out only what its placebos stand for: {join_names(placebos, len(placebos))}."
    if verdict.gates["negative_control"].result == "pass":
        yield (
            "A negative control shows that one other score moved little. It does not show that nothing "
            "else changed."
        )
    yield (
        "It does not show that the items were absent from pre-training, or that the grader measures what "
        "was meant."
    )
    if judgement.study:
        yield (
            "The freeze was timed by its author's own machine. Only a hash published beforehand proves "
            "its date."
        )
    yield from verdict.notes
