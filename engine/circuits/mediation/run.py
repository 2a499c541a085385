"""Moves activations between the base model and a trained one, on the same prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from shamrun.engine.circuits.components import ENDS, RANDOM_SETS, Component, PatchSet, each_alone, random_sets
from shamrun.engine.circuits.estimates import is_distinct
from shamrun.engine.circuits.mediation.description import (
    ANSWER_MEASURE,
    REASONED_ANSWER_MEASURE,
    REASONING_MEASURE,
    REQUIRED_SHARE,
)
from shamrun.engine.circuits.mediation.request import MediationItem, MediationRequest
from shamrun.engine.circuits.mediation.result import ChosenSet, MeasureResult, MediationResult
from shamrun.engine.circuits.runtime.checkpoints import weights_of
from shamrun.engine.circuits.runtime.encoding import PromptTokenizer
from shamrun.engine.circuits.runtime.experiment import Donor, ScoredSequence, Term
from shamrun.engine.circuits.runtime.hooked_model import ModelWeights
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.core import UserError

_PRUNINGS = 3
_FEWEST_UNITS = 4
MeasureScores = Float[np.ndarray, "measures edits items"]


@dataclass(frozen=True)
class _Bench:
    runner: PatchRunner
    terms: list[list[Term]]
    """Each item's: one for each right answer, or one for the reasoning and one for the answer after it."""
    is_reasoned: bool
    base: ModelWeights
    trained: ModelWeights

    def effects(
        self, edits: Sequence[PatchSet], items: Sequence[int], into_base: bool, stage: tuple[int, int]
    ) -> MeasureScores:
        """The recipient's own score, then how far each edit moves it towards the donor's."""
        hooked_model, (recipient, giver) = (
            self.runner.hooked_model,
            (self.base, self.trained)[:: 1 if into_base else -1],
        )
        hooked_model.swap(recipient)
        terms = [term for item in items for term in self.terms[item]]
        scores = self.runner.sweep(
            terms, [frozenset(), *edits], Donor.model(hooked_model, giver), stage
        ).astype(float)
        if self.is_reasoned:
            found = np.stack([np.exp(scores[:, 1::2]), scores[:, ::2]])
        else:
            starts = np.cumsum([0, *(len(self.terms[item]) for item in items)])[:-1]
            found = np.add.reduceat(np.exp(scores), starts, axis=1)[None]
        found[:, 1:] = (found[:, 1:] - found[:, :1]) * (1 if into_base else -1)
        return found


def run(request: MediationRequest, runner: PatchRunner) -> MediationResult:
    """Answer a request. The runner's model has the base model's weights."""
    base = runner.hooked_model.weights
    donor = weights_of((request.placebo or request.model).ref(), request.base.ref(), runner.hooked_model)
    main = request.of_main().result() if request.placebo else None
    return mediate(runner, request.cases(), request.is_chat, base, donor, main)


def mediate(
    runner: PatchRunner,
    cases: Sequence[MediationItem],
    chat: bool,
    base: ModelWeights,
    trained: ModelWeights,
    main: MediationResult | None,
) -> MediationResult:
    """Given ``main``, the trained model is a placebo's, and the gap that counts is main's."""
    hooked_model = runner.hooked_model
    codes = {unit: code for code, unit in enumerate(dict.fromkeys(case.unit for case in cases))}
    if len(codes) < _FEWEST_UNITS:
        raise UserError(
            f"Mediation needs {_FEWEST_UNITS} independent items or clusters, and has {len(codes)}."
        )
    units = np.array([codes[case.unit] for case in cases])
    bench = _Bench(
        runner, [_terms(runner, case, chat) for case in cases], bool(cases[0].reasoning), base, trained
    )
    parts, everyone = [*hooked_model.components(), *ENDS], range(len(cases))
    into_base = bench.effects([*each_alone(parts), frozenset(parts)], everyone, True, (0, 35))
    into_donor = bench.effects(each_alone(parts), everyone, False, (35, 70))
    names = [REASONED_ANSWER_MEASURE, REASONING_MEASURE] if bench.is_reasoned else [ANSWER_MEASURE]
    measures = []
    for number, name in enumerate(names):
        found = MeasureResult(
            name=name,
            base=into_base[number, 0],
            donor=into_donor[number, 0],
            into_base=into_base[number, 1:-1],
            into_donor=into_donor[number, 1:],
            everything=into_base[number, -1],
            sets={},
        )
        sets = _sets(bench, number, parts, units, found, main.measures[number] if main else None)
        measures.append(found.model_copy(update={"sets": sets}))
    hooked_model.swap(base)
    return MediationResult(
        layers=hooked_model.layers,
        heads=hooked_model.heads,
        components=[*map(str, parts)],
        trained=[str(part) for part in sorted(Donor.model(hooked_model, trained).trained)],
        units=units.tolist(),
        measures=measures,
    )


def smallest_set(ranked: list[Component], shares: Callable[[list[PatchSet]], np.ndarray]) -> PatchSet | None:
    """The shortest start of the ranking that is enough, less the members that it can then do without."""

    def shortest(order: list[Component]) -> list[Component] | None:
        low, high = 0, None
        sizes = np.geomspace(1, len(order), 10)
        for _ in range(2):  # coarsely, then between the last that fell short and the first that did not
            tried = sorted({round(size) for size in sizes})
            enough = shares([frozenset(order[:size]) for size in tried]) >= REQUIRED_SHARE
            high = next((size for size, reached in zip(tried, enough, strict=True) if reached), high)
            low = max([low, *(size for size in tried if high is None or size < high)])
            if high is None or high == low + 1:
                break
            sizes = np.linspace(low + 1, high - 1, 6)
        return order[:high] if high else None

    chosen = shortest(ranked) if ranked else None
    for _ in range(_PRUNINGS):
        if chosen is None or len(chosen) == 1:
            break
        without = shares([frozenset(chosen) - {part} for part in chosen])
        fewer = (
            shortest([chosen[k] for k in np.argsort(without, kind="stable")])
            if without.max() >= REQUIRED_SHARE
            else None
        )
        if fewer is None:
            break
        chosen = fewer
    return frozenset(chosen) if chosen else None


def _sets(
    bench: _Bench,
    measure: int,
    parts: list[Component],
    units: np.ndarray,
    own: MeasureResult,
    main: MeasureResult | None,
) -> dict[str, ChosenSet]:
    gap = (main or own).donor - (main or own).base
    choosing, held_out = (np.flatnonzero(units % 2 == half).tolist() for half in (0, 1))
    if not is_distinct(gap, units.tolist()) or gap[choosing].sum() * gap.sum() <= 0:
        return {}
    moves = own.into_base.any(axis=1) | own.into_donor.any(axis=1)
    moving = [parts[k] for k in np.flatnonzero(moves)]
    chosen: dict[str, PatchSet | None] = {}
    if own.everything[choosing].sum() / gap[choosing].sum() >= REQUIRED_SHARE:
        alone = (own.into_base + own.into_donor)[moves][:, choosing].sum(axis=1) / gap[choosing].sum()

        def shares(edits: list[PatchSet]) -> np.ndarray:
            moved = bench.effects(edits, choosing, True, (80, 80))[measure, 1:]
            return np.asarray(moved.sum(axis=1) / gap[choosing].sum())

        chosen["own"] = smallest_set([moving[k] for k in np.argsort(-alone, kind="stable")], shares)
    if main and "own" in main.sets:
        chosen["main's"] = frozenset(map(Component.named, main.sets["own"].members))
    sets = {}
    for name, members in chosen.items():
        if members:
            rivals = random_sets(members, moving, RANDOM_SETS) if name == "own" else []
            into_base = bench.effects([members, *rivals], held_out, True, (90, 98))[measure, 1:]
            sets[name] = ChosenSet(
                members=[*map(str, sorted(members, key=lambda part: (part.layer, part)))],
                into_base=into_base[0],
                into_donor=bench.effects([members], held_out, False, (98, 100))[measure, 1],
                random=into_base[1:],
            )
    return sets


def _terms(runner: PatchRunner, case: MediationItem, chat: bool) -> list[Term]:
    def span(*parts: tuple[int, ...], weight: float = 1.0) -> Term:
        tokens = sum(parts, ())
        return [ScoredSequence(tokens, len(tokens) - len(parts[-1]), tokens, weight)]

    try:
        reader = PromptTokenizer(runner.hooked_model, case.prompt, chat)
        if case.reasoning:
            prompt, reasoning, answer = reader.split(case.reasoning, case.answers[0], loosely=True)
            return [span(prompt, reasoning, weight=1 / len(reasoning)), span(prompt, reasoning, answer)]
        answers = {tuple(reader.split(answer, loosely=True)) for answer in case.answers}
        # An answer that begins with another is already counted in that one's probability.
        whole = sorted((sum(parts, ()), parts) for parts in answers)
        return [
            span(*parts)
            for tokens, parts in whole
            if not any(o != tokens and tokens[: len(o)] == o for o, _ in whole)
        ]
    except UserError as error:
        raise UserError(f"{case.name}: {error}") from None
