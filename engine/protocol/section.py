"""What every section of a protocol has in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

Seed = Annotated[int, Field(ge=0, lt=2**31)]
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False, min_length=1)]
"""A text whose spaces and line breaks all count."""
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    def recorded(self, name: str) -> dict[str, str]:
        """The section's values, as a job records them among its invariants."""
        return {f"{name}.{field}": str(value) for field, value in self if (field, value) != ("stop", ())}

    def _default(self, name: str, value: object) -> None:
        """Fill in a field whose default depends on other fields, so that a freeze records it."""
        if getattr(self, name) is None:
            object.__setattr__(self, name, value)
