"""The summary of a verdict: a few lines that the command, the workbench and the report all show first."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from shamrun.engine.core import MAIN, NOTHING, TARGET, format_points, join_names, pluralize
from shamrun.engine.study import ScoresFile
from shamrun.engine.verdict import OPEN_FIRST, percent

if TYPE_CHECKING:
    from shamrun.engine.study import Judgement
    from shamrun.engine.verdict import Shown, Verdict

_MOST_CONTROLS = 2


class KeyFinding(NamedTuple):
    """One line of the summary."""

    label: str
    text: str
    is_warning: bool = False


def summary_of(judgement: "Judgement") -> list[KeyFinding]:
    """The lines that follow the verdict and its reason."""
    verdict = judgement.verdict
    if verdict.gain is None or verdict.shown is None:
        return [KeyFinding("Next", _next_step(judgement))]
    before, after = _rates(verdict, MAIN)
    return [
        KeyFinding("Study", _subject(judgement, verdict.shown)),
        KeyFinding(
            "Main",
            f"{before:.1%} to {after:.1%}: {verdict.gain} ({percent(verdict.level)} interval)",
        ),
        KeyFinding("Best placebo", _best_placebo(verdict), bool(verdict.left_out)),
        KeyFinding("Share", _share(verdict)),
        *_side_effects(verdict),
        KeyFinding("Next", _next_step(judgement)),
    ]


def _subject(judgement: "Judgement", shown: "Shown") -> str:
    seeds, source = sum(run.arm == MAIN for run in shown.runs), judgement.source
    if isinstance(source, ScoresFile):
        return f"{source.path.name}: {pluralize(shown.items, 'item')}, {pluralize(seeds, 'seed')}"
    protocol = source.protocol
    model, task = (Path(name).name or name for name in (protocol.model.name, protocol.tasks[TARGET].source))
    count = (
        f"{seeds} of up to {len(protocol.seeds)} seeds"
        if protocol.design.stop_early
        else pluralize(seeds, "seed")
    )
    return f"{model} on {task}: {pluralize(shown.items, 'item')}, {count}"


def _rates(verdict: "Verdict", arm: str) -> tuple[float, float]:
    """Before and after, over the arm's runs that count."""
    runs = verdict.shown.runs if verdict.shown else ()
    own = [run for run in runs if run.arm == arm and f"{arm}/{run.seed}" not in verdict.left_out]
    return fmean(run.before for run in own), fmean(run.after for run in own)


def _best_placebo(verdict: "Verdict") -> str:
    gated = {check.label for check in verdict.gates["placebo"].checks}
    leads = {arm: lead for arm, lead in verdict.comparisons.items() if arm != NOTHING and arm in gated}
    left_out = (
        f". Left out, as collapsed or diverged: {join_names(verdict.left_out, 3)}" if verdict.left_out else ""
    )
    if not leads:
        return f"None worked{left_out}"
    arm = min(leads, key=lambda arm: leads[arm].estimate)
    return f"{arm} ended at {_rates(verdict, arm)[1]:.1%}; main's lead is {leads[arm]}{left_out}"


def _share(verdict: "Verdict") -> str:
    if verdict.reward_share is None:
        return "Not given, since that needs a clear gain and a working placebo"
    if verdict.reward_share.low > 0 and any(each.kind in ("format", "no_key") for each in verdict.blockers):
        return f"{verdict.reward_share} of the gain needs the reward, but may need no skill"
    why = "; over 100%, since the placebo fell" if round(verdict.reward_share.estimate, 2) > 1 else ""
    return f"{verdict.reward_share} of the gain needs the reward (90% interval{why})"


def _side_effects(verdict: "Verdict") -> Iterator[KeyFinding]:
    """Losses come first, and then the largest changes."""
    effects = sorted(verdict.side_effects, key=lambda each: (not each.is_loss, -abs(each.change.estimate)))
    parts = []
    for each in effects[:_MOST_CONTROLS]:
        rates = f"from {each.before:.1%} to {each.after:.1%}"
        if each.is_loss or each.change.low > 0:
            parts.append(f"{each.outcome} {'fell' if each.is_loss else 'rose'} {rates}")
        else:
            parts.append(f"no clear change on {each.outcome} ({format_points(each.change.estimate)} points)")
    if others := len(effects) - _MOST_CONTROLS if len(effects) > _MOST_CONTROLS else 0:
        parts.append(f"{others} more below")
    yield KeyFinding(
        "Side effects", "; ".join(parts) or "No control was evaluated", any(each.is_loss for each in effects)
    )
    if found := verdict.sharpening:
        text = (
            f"pass@{found.k} went only from {found.before:.1%} to {found.after:.1%}, so most of the gain is "
            "on items that the base model could already solve"
        )
        yield KeyFinding("Sharpening", text, True)


def _next_step(judgement: "Judgement") -> str:
    verdict = judgement.verdict
    if verdict.verdict == "promoted":
        return "Write it up: `shamrun report` makes a document for a committee."
    if verdict.verdict == "rejected":
        return "Do not credit this reward. Try another reward, task or length of training in a new study."
    urgent = [blocker for blocker in verdict.blockers if blocker.voids_gates]
    if not (urgent or verdict.final):
        return "Run every arm at the next seed, and judge again."
    if blockers := urgent or verdict.blockers:
        return blockers[0].fix
    return next(filter(None, (verdict.gates[name].would_settle for name in OPEN_FIRST)), "")
