"""What a design can hope to show, and the cheapest way to mend one that cannot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from shamrun.engine.core import TARGET, join_names
from shamrun.engine.power.prediction import PlannedDesign, chances
from shamrun.engine.verdict import FEWEST_SEEDS, GATE_TITLES, MOVABLE, GateName, can_move

WANTED = 0.8
_SEEDS = (3, 4, 5, 6, 8, 10, 14, 20)
_FACTORS = (1.5, 2, 3, 4, 6, 10, 16, 32, 100)
_MOST_ITEMS = 100_000
_GAINS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 1.0)
Cost = Callable[[PlannedDesign], float]


@dataclass(frozen=True)
class DesignChange:
    """A larger design. ``None`` is as planned."""

    seeds: int | None
    target_items: int | None
    control_items: int | None
    """The least that every control would have."""
    promotion: float
    work: float
    """As a multiple of the planned work."""

    def __str__(self) -> str:
        sizes = {"seeds": self.seeds, "target items": self.target_items, "control items": self.control_items}
        changes = join_names(f"{size:,} {what}" for what, size in sizes.items() if size)
        return f"{changes} ({percent(self.promotion)}, at {self.work:.1f} times the work)"


@dataclass(frozen=True)
class Power:
    gain: float
    promotion: float
    gates: dict[GateName, float]
    """The chance of passing each. With fewer than three seeds they are those of three."""
    limiting_gate: GateName
    smallest_gain: float | None
    """The least at which the chance of promotion reaches ``WANTED``."""
    fixes: list[DesignChange]
    """The cheapest first, then those that change one thing. Empty if none is needed, or none will do."""
    warnings: list[str]
    seeds_used: float | None
    """How many a sequential design would run, on average."""


def power_of(design: PlannedDesign, gain: float, cost: Cost) -> Power:
    can_promote = design.seeds >= FEWEST_SEEDS
    found = chances(replace(design, seeds=max(design.seeds, FEWEST_SEEDS)), gain)
    promotion = found.promotion * can_promote
    return Power(
        gain,
        promotion,
        found.gates,
        min(found.gates, key=found.gates.__getitem__),
        _smallest_gain(design) if can_promote else None,
        _Search(design, gain, cost).fixes() if promotion < WANTED else [],
        [*_hopeless_controls(design, gain)],
        found.seeds_used if design.stop_early else None,
    )


def sentences(power: Power, condition: str = "") -> Iterator[str]:
    yield (
        f"A true gain of {100 * power.gain:.3g} points has a chance of promotion of "
        f"{percent(power.promotion)}{condition}."
    )
    if power.seeds_used:
        yield f"The study would then stop after about {power.seeds_used:.1f} seeds."
    if (weakest := power.gates[power.limiting_gate]) < 0.995:
        yield f"The {GATE_TITLES[power.limiting_gate]} gate limits it, with {percent(weakest)}."
    if power.smallest_gain:
        yield f"The smallest gain with a chance of {WANTED:.0%} is {100 * power.smallest_gain:.1f} points."
    else:
        yield f"No gain has a chance of {WANTED:.0%} with this design."
    if power.fixes:
        yield f"The cheapest way to {WANTED:.0%} is {power.fixes[0]}."
        yield from (f"Or {fix}." for fix in power.fixes[1:])
    elif power.promotion < WANTED:
        yield f"More seeds and items would not bring it to {WANTED:.0%}."


def percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _smallest_gain(design: PlannedDesign) -> float | None:
    """Power falls again where a control runs out of room, so the search goes up from below."""
    low, room = 0.0, 1 - design.suites[TARGET].baseline
    for high in dict.fromkeys(min(gain, room) for gain in _GAINS):
        if chances(design, high).promotion >= WANTED:
            while high - low > 0.002 + high / 100:
                middle = (low + high) / 2
                low, high = (low, middle) if chances(design, middle).promotion >= WANTED else (middle, high)
            return high
        low = high
    return None


def _hopeless_controls(design: PlannedDesign, gain: float) -> Iterator[str]:
    target = replace(design.suites[TARGET], items=_MOST_ITEMS)
    largest = replace(design, seeds=_SEEDS[-1], stop_early=False, suites={**design.suites, TARGET: target})
    at_best = chances(largest, gain)
    for name, chance in at_best.controls.items():
        suite = design.suites[name]
        if not can_move(suite.baseline, gain):
            yield (
                f"{name} starts at {suite.baseline:.0%}, too near the edge ever to pass. Use a control that "
                f"starts between {MOVABLE[0]:.0%} and {min(MOVABLE[1], 1 - gain / 2):.0%}."
            )
        elif chance < 0.5:
            yield (
                f"{name} is too small for this gain: even with {_SEEDS[-1]} seeds and {_MOST_ITEMS:,} target "
                f"items, its chance of passing is {chance:.0%}. Give it more items."
            )


class _Search:
    def __init__(self, design: PlannedDesign, gain: float, cost: Cost) -> None:
        self._design, self._gain, self._cost = design, gain, cost
        controls = (suite.items for name, suite in design.suites.items() if name != TARGET)
        self._seeds = [design.seeds, *(seeds for seeds in _SEEDS if seeds > design.seeds)]
        self._targets, self._controls = _sizes(design.suites[TARGET].items), _sizes(min(controls))

    def fixes(self) -> list[DesignChange]:
        seeds, target, control = self._seeds[0], self._targets[0], self._controls[0]
        if not self._enough(self._seeds[-1], self._targets[-1], self._controls[-1]):
            return []
        single = (
            _first([(more, target, control) for more in self._seeds], self._enough),
            _first([(seeds, more, control) for more in self._targets], self._enough),
            _first([(seeds, target, more) for more in self._controls], self._enough),
        )
        found = [self._cheapest(), *sorted(filter(None, single), key=self._price)]
        return [*map(self._mend, dict.fromkeys(found))]

    def _cheapest(self) -> tuple[int, int, int]:
        """For each number of seeds, walk the edge between designs that are enough and those that are not."""
        best = self._seeds[-1], self._targets[-1], self._controls[-1]
        for seeds in self._seeds:
            targets, controls = [*self._targets], [*self._controls]
            while targets and controls:
                size = seeds, targets[0], controls[-1]
                if self._price(size) >= self._price(best):
                    controls.pop()
                elif self._enough(*size):
                    best = size
                else:
                    targets.pop(0)
        return best

    def _grown(self, seeds: int, target: int, control: int) -> PlannedDesign:
        suites = {
            name: replace(suite, items=max(suite.items, target if name == TARGET else control))
            for name, suite in self._design.suites.items()
        }
        return replace(self._design, seeds=seeds, suites=suites)

    def _enough(self, seeds: int, target: int, control: int) -> bool:
        return (
            seeds >= FEWEST_SEEDS
            and chances(self._grown(seeds, target, control), self._gain).promotion >= WANTED
        )

    def _price(self, size: tuple[int, int, int]) -> float:
        return self._cost(self._grown(*size))

    def _mend(self, size: tuple[int, int, int]) -> DesignChange:
        planned = self._seeds[0], self._targets[0], self._controls[0]
        seeds, target, control = (new if new != old else None for new, old in zip(size, planned, strict=True))
        promotion = chances(self._grown(*size), self._gain).promotion
        return DesignChange(seeds, target, control, promotion, self._price(size) / self._price(planned))


def _sizes(items: int) -> list[int]:
    """Round numbers from this one up."""
    larger = (min(int(float(f"{items * factor:.2g}")), _MOST_ITEMS) for factor in _FACTORS)
    return sorted({items, *(size for size in larger if size > items)})


def _first(sizes: list[tuple[int, int, int]], enough: Callable[..., bool]) -> tuple[int, int, int] | None:
    return next(size for size in sizes if enough(*size)) if enough(*sizes[-1]) else None
