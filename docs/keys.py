"""Prints docs/keys.md from the workbench's key bindings: ./uvw run python docs/keys.py > docs/keys.md"""

from shamrun.app.tui.keys import key_labels
from shamrun.app.tui.screens.start_screen import START_KEYS
from shamrun.app.tui.screens.study_screen import StudyScreen

print("# Keys\n\n`?` shows this list in [the workbench](workbench.md). This page is made by `docs/keys.py`.")
groups = StudyScreen.binding_groups() | {"With no study open": START_KEYS}
for title, bindings in groups.items():
    print(f"\n## {title}\n\n| Key | Action |\n| --- | --- |")
    for binding in bindings:
        keys = " ".join(f"`{label}`" for label in key_labels(binding))
        print(f"| {keys} | {binding.tooltip} |")
