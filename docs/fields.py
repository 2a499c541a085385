"""Prints docs/fields.md from the schema: ./uvw run python docs/fields.py > docs/fields.md"""

from shamrun.engine.protocol.explain import schema_sections
from shamrun.engine.protocol.field_help import describe_field

TITLES = {"": "Top level", "training.task": "training.task, and each outcome's task"}

print("# Protocol fields\n\nThis page is generated from the schema by `docs/fields.py`.")
for section_name, section in schema_sections():
    if section_name == "outcomes.task":  # it has the same fields as training.task
        continue
    print(f"\n## {TITLES.get(section_name, section_name)}\n")
    print("| Field | Default | Values | Meaning |\n| --- | --- | --- | --- |")
    for name, info in section.model_fields.items():
        field = describe_field(name, info)
        print(f"| `{name}` | {field.default} | {', '.join(field.values)} | {field.meaning} |")
