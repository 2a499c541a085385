"""Prints docs/fields.md from the schema: ./uvw run python docs/fields.py > docs/fields.md"""

from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shamrun.engine.protocol.explain import sections

_BOUNDS = {"gt": "above", "ge": "from", "lt": "below", "le": "up to", "max_length": "length up to"}


def row(name: str, info: FieldInfo) -> str:
    default = "required" if info.is_required() else ""
    if isinstance(info.default, str | int | float):
        default = f"`{str(info.default).lower()}`"
    values = [f"`{value}`" for value in get_args(info.annotation) if get_origin(info.annotation) is Literal]
    values += [
        f"{word} {getattr(rule, key):,}"
        for rule in info.metadata
        for key, word in _BOUNDS.items()
        if hasattr(rule, key)
    ]
    return f"| `{name}` | {default} | {', '.join(values)} | {info.description} |"


print("# Protocol fields\n\nThis page is made from the schema by `docs/fields.py`.")
for at, section in sections():
    if at != "outcomes.task":
        title = {"": "Top level", "training.task": "training.task, and each outcome's task"}.get(at, at)
        print(f"\n## {title}\n\n| Field | Default | Values | Meaning |\n| --- | --- | --- | --- |")
        print("\n".join(row(name, info) for name, info in section.model_fields.items()))
