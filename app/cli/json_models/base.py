"""The base class of the JSON models."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class JsonModel(BaseModel):
    """A part of a printed JSON document."""

    model_config = ConfigDict(from_attributes=True)

    @classmethod
    def dump(cls, source: object) -> dict[str, Any]:
        """An object of the engine as plain JSON values, with this model's fields."""
        return cls.model_validate(source).model_dump(mode="json")
