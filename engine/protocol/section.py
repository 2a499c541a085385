"""The base class of a protocol's sections, and the field types that several sections share.

The ``description`` of each field is shown to users: in errors, in the workbench and in docs/fields.md.
Class docstrings are not shown.
"""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Lets the user write a single value where a list is expected."""
Sorted = AfterValidator(lambda values: tuple(sorted(values)))
"""Sorts a list, so that its order in the YAML makes no difference."""

Seed = Annotated[int, Field(ge=0, lt=2**31)]
Step = Annotated[int, Field(ge=0)]
Steps = Annotated[tuple[Step, ...], OneOrMore, Sorted]
Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$", max_length=64)]
"""The name of an arm or an outcome. It is also the name of a folder."""
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False, min_length=1)]
"""A text whose leading and trailing whitespace is not stripped."""


class Section(BaseModel):
    """A section of a protocol. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    def as_invariants(self, name: str) -> dict[str, str]:
        """The section's values as the invariants that a job records, with keys of the form ``name.field``.

        An empty ``stop`` is left out.
        """
        return {f"{name}.{field}": str(value) for field, value in self if (field, value) != ("stop", ())}

    def _set_default(self, name: str, value: object) -> None:
        """Fill in a field whose default depends on other fields, so that a freeze records it."""
        if getattr(self, name) is None:
            object.__setattr__(self, name, value)
