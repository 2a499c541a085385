"""The stored result of a mediation analysis.

The donor is the trained model, of main or of a placebo. Activations are moved in both directions:
``into_base`` from the donor into the base model, and ``into_donor`` the other way.
"""

from shamrun.engine.circuits.storage import Array, StoredResult

OWN_SET = "own"
"""The key of the smallest set that was found for the donor itself, if there is one."""
MAINS_SET = "main's"
"""In a placebo's result, the key of the set that was found for main."""


class ChosenSet(StoredResult):
    """A set of components and its effects, on the held-out items that were not used to choose it."""

    members: list[str]
    into_base: Array
    into_donor: Array
    random: Array
    """Sets by items: the effects of random sets of the same size, moved into the base model."""


class MeasureResult(StoredResult):
    """The results for one measure, such as the probability of the right answer.

    An effect is how far moving a component shifted the receiving model's score towards the other model's.
    """

    name: str
    base: Array
    """The base model's unpatched score on each item."""
    donor: Array
    into_base: Array
    """The effects, as components by items."""
    into_donor: Array
    everything: Array
    """The effect of moving all components into the base model at once."""
    sets: dict[str, ChosenSet]
    """The sets that were scored, under the keys ``OWN_SET`` and ``MAINS_SET``."""


class MediationResult(StoredResult):
    """The effect of moving each component between the base model and the donor, for each measure."""

    layers: int
    heads: int
    components: list[str]
    trained: list[str]
    """The components whose weights differ between the two models."""
    units: list[int]
    """The index of each item's cluster. Odd clusters are held out when a set is chosen."""
    measures: list[MeasureResult]
    spelling_key: str | None = None
    """What decided the spellings of the answers. ``None`` if each was scored in one spelling."""
    stored_accuracy: tuple[float, float] | None = None
    """The scores of the base model and of the donor on these items, in the study's own evals."""
