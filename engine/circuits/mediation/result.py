"""The stored result of a mediation analysis."""

from shamrun.engine.circuits.storage import Array, StoredResult


class ChosenSet(StoredResult):
    """Scored on the items that played no part in choosing it."""

    members: list[str]
    into_base: Array
    into_donor: Array
    random: Array
    """Random sets of its size by items, moved into the base."""


class MeasureResult(StoredResult):
    """One measure. An effect is how far moving a component took the recipient towards the donor."""

    name: str
    base: Array
    donor: Array
    into_base: Array
    """Components by items."""
    into_donor: Array
    everything: Array
    """The effect of moving every component into the base."""
    sets: dict[str, ChosenSet]
    """``own`` if the donor's own was found, and for a placebo ``main's``."""


class MediationResult(StoredResult):
    layers: int
    heads: int
    components: list[str]
    trained: list[str]
    units: list[int]
    """Each item's unit. The odd ones are held out when a set is chosen."""
    measures: list[MeasureResult]
